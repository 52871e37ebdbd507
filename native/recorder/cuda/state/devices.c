/* Each device's limits and free memory. */
#include "cuda/state/devices.h"

#include "base/map.h"
#include "base/table.h"

ROW(device,
    uint64_t total_memory; /* these two as they were when an allocation last failed */
    uint64_t free_memory;
    int32_t index;
    int32_t driver_version;
    text_id name;
    int32_t major;
    int32_t minor;
    int32_t threads_per_block;
    int32_t block[3];
    int32_t grid[3];
    int32_t registers_per_block;
    int32_t shared_bytes; /* per block, for a kernel that opts in to all of it */
    int32_t multiprocessors;
    int32_t reaches_pageable_memory;
);

static struct table devices = TABLE("cuda-devices", device, 64);
static struct map devices_by_index;

static int attribute(int number, int device) {
    int value = 0;
    driver()->cuDeviceGetAttribute(&value, number, device);
    return value;
}

static __attribute__((noinline)) void describe(int index) {
    struct device device = {
        .index = index,
        .major = attribute(75, index),
        .minor = attribute(76, index),
        .threads_per_block = attribute(1, index),
        .block = {attribute(2, index), attribute(3, index), attribute(4, index)},
        .grid = {attribute(5, index), attribute(6, index), attribute(7, index)},
        .registers_per_block = attribute(12, index),
        .shared_bytes = attribute(97, index),
        .multiprocessors = attribute(16, index),
        .reaches_pageable_memory = attribute(88, index),
    };
    char name[128] = "";
    driver()->cuDeviceGetName(name, sizeof name, index);
    driver()->cuDriverGetVersion(&device.driver_version);
    recorder_lock();
    device.name = intern(name);
    struct device *row = map_get(&devices_by_index, index) ? NULL : table_add(&devices);
    if (map_put(&devices_by_index, index, row)) *row = device;
    recorder_unlock();
}

int current_device(void) {
    static THREAD_LOCAL int described = -1;
    int index;
    if (driver()->cuCtxGetDevice(&index)) return -1;
    if (index != described) {
        recorder_lock();
        bool known = map_get(&devices_by_index, index);
        recorder_unlock();
        if (!known) describe(index);
        described = index;
    }
    return index;
}

void note_free_memory(int device) {
    size_t free = 0, total = 0;
    OUTSIDE_CAPTURE driver() -> cuMemGetInfo_v2(&free, &total);
    recorder_lock();
    struct device *row = map_get(&devices_by_index, device);
    if (row) row->free_memory = free, row->total_memory = total;
    recorder_unlock();
}

#include "opencl/state/devices.h"

#include "base/map.h"

static struct table devices = TABLE("opencl-devices", opencl_device, 1024);
static struct map devices_by_handle;

const struct opencl_device *ocl_device(handle device) {
    recorder_lock();
    struct opencl_device *row = map_get(&devices_by_handle, (uintptr_t)device);
    recorder_unlock();
    uint64_t type = 0, capabilities = 0;
    if (row || !device || !QUERY(cl.GetDeviceInfo, type, device, CL_DEVICE_TYPE)) return row;

    firstfault_mend_pocl(device);
    struct opencl_device found = {0};
    handle platform = NULL;
    size_t item_sizes[16] = {0};
    char name[256] = "", platform_name[256] = "", version[256] = "", driver[256] = "";
#define FACT(variable, key) (void)QUERY(cl.GetDeviceInfo, variable, device, key)
    FACT(found.group_size, CL_DEVICE_MAX_WORK_GROUP_SIZE);
    FACT(item_sizes, CL_DEVICE_MAX_WORK_ITEM_SIZES);
    FACT(found.local_memory, CL_DEVICE_LOCAL_MEM_SIZE);
    FACT(found.global_memory, CL_DEVICE_GLOBAL_MEM_SIZE);
    FACT(found.largest_buffer, CL_DEVICE_MAX_MEM_ALLOC_SIZE);
    FACT(found.alignment, CL_DEVICE_MEM_BASE_ADDR_ALIGN);
    FACT(capabilities, CL_DEVICE_EXECUTION_CAPABILITIES);
    FACT(name, CL_DEVICE_NAME);
    FACT(version, CL_DEVICE_VERSION);
    FACT(driver, CL_DRIVER_VERSION);
    FACT(platform, CL_DEVICE_PLATFORM);
    if (platform) (void)QUERY(cl.GetPlatformInfo, platform_name, platform, CL_PLATFORM_NAME);
    if (strstr(platform_name, "NVIDIA")) FACT(found.has_watchdog, CL_DEVICE_KERNEL_EXEC_TIMEOUT_NV);
    for (int axis = 0; axis < 3; axis++) found.item_sizes[axis] = item_sizes[axis];
    found.alignment /= 8;
    found.is_cpu = (type & ~CL_DEVICE_TYPE_DEFAULT) == CL_DEVICE_TYPE_CPU; /* a simulator claims every type */
    found.runs_host_functions = (capabilities & CL_EXEC_NATIVE_KERNEL) != 0;

    recorder_lock();
    if (!(row = map_get(&devices_by_handle, (uintptr_t)device)) && (row = table_add(&devices))) {
        *row = found;
        row->number = table_number(&devices, row);
        row->name = intern(name), row->platform = intern(platform_name);
        row->version = intern(version), row->driver = intern(driver);
        map_put(&devices_by_handle, (uintptr_t)device, row);
    }
    recorder_unlock();
    return row;
}

bool ocl_describe_context(handle context, struct ocl_context_facts *facts) {
    size_t size = 0;
    handle *devices = context ? QUERY_ALL(cl.GetContextInfo, size, context, CL_CONTEXT_DEVICES) : NULL;
    *facts = (struct ocl_context_facts){devices && size ? devices[0] : NULL, 128, SIZE_MAX, true};
    for (size_t i = 0; devices && i < size / sizeof *devices; i++) {
        const struct opencl_device *device = ocl_device(devices[i]);
        facts->runs_on_host &= device && device->is_cpu && device->runs_host_functions;
        if (device && device->alignment > facts->alignment) facts->alignment = device->alignment;
        if (device && device->largest_buffer < facts->largest_buffer) facts->largest_buffer = device->largest_buffer;
    }
    free(devices);
    return facts->device;
}

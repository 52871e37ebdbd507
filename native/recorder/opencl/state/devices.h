/* Each device that the program uses, and its limits. Call these unlocked. */
#pragma once

#include "base/table.h"
#include "opencl/driver/api.h"

ROW(opencl_device,
    uint64_t group_size;
    uint64_t item_sizes[3];
    uint64_t local_memory;
    uint64_t global_memory;
    uint64_t largest_buffer;
    uint32_t number; /* from 1 */
    uint32_t alignment; /* in bytes */
    uint32_t is_cpu;
    uint32_t runs_host_functions;
    uint32_t has_watchdog;
    text_id name;
    text_id platform;
    text_id version;
    text_id driver;
);
/* NULL if there is no such device, or no room. */
const struct opencl_device *ocl_device(handle device);

struct ocl_context_facts {
    handle device; /* the first */
    size_t alignment, largest_buffer;
    bool runs_on_host; /* every device is a CPU that can run host functions */
};
/* False if it has no device. */
bool ocl_describe_context(handle context, struct ocl_context_facts *facts);

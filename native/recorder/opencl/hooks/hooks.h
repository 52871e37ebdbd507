/* The handlers of OpenCL's functions, and what they share. Call everything here unlocked, unless it says otherwise. */
#pragma once

#include <stdlib.h>
#include <string.h>

#include "intercept/intercept.h"
#include "record/records.h"
#include "base/map.h"
#include "opencl/driver/api.h"
#include "base/settings.h"

#define ARG(type, index) ((type)(uintptr_t)call->words[index])

typedef uint64_t ocl_handler(struct call *call);

/* hooks.c: what platforms/opencl/arming.py asked for. */
extern struct ocl_settings {
    bool numerics;
    bool zones_everywhere; /* lets the tests try a GPU's guards on a CPU */
    uint64_t hang_milliseconds;
} ocl_settings;
/* Whether this thread has called OpenCL, which a driver's own threads don't. */
extern THREAD_LOCAL bool ocl_is_program_thread;

/* failures.c */
struct ocl_result {
    uint64_t returned;
    int result;
};
/* Makes the real call, and finds its result whether it is returned or stored. */
struct ocl_result ocl_try(struct call *call);
/* Records the result, if it is a failure. `failure` adds what the handler knows. */
void ocl_note_result(const struct call *call, int result, struct failed_call failure);
struct ocl_result ocl_forward(struct call *call, struct failed_call failure);
#define FORWARD(...) ocl_forward(call, (struct failed_call){__VA_ARGS__})
/* Gives the program the result of a call that we made in its place. */
void ocl_store_result(const struct call *call, int result);
/* Answers a clGet...Info whose last three arguments start at `index`. */
int ocl_answer_info(const struct call *call, int index, const void *value, size_t size);
ocl_handler ocl_on_other_call, ocl_on_find_devices;

/* devices.c */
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

/* pocl.c: true if the device needed it. */
EXPORT bool firstfault_mend_pocl(handle device);

/* programs.c */
ocl_handler ocl_on_build, ocl_on_link, ocl_on_build_info;
/* The row of the program's last build, or 0. Call it locked. */
uint32_t ocl_build_of(handle program, bool *has_source);

/* kernels.c, buffers.c, transfers.c, launches.c, pending.c */
ocl_handler ocl_on_create_kernel, ocl_on_create_kernels, ocl_on_clone_kernel, ocl_on_retain_kernel,
    ocl_on_release_kernel, ocl_on_set_argument, ocl_on_set_shared_argument;
ocl_handler ocl_on_create_buffer, ocl_on_create_buffer_with_properties, ocl_on_create_sub_buffer, ocl_on_create_other,
    ocl_on_buffer_info;
ocl_handler ocl_on_read, ocl_on_write, ocl_on_fill, ocl_on_copy, ocl_on_copy_rectangle, ocl_on_map, ocl_on_unmap;
ocl_handler ocl_on_launch, ocl_on_task;
ocl_handler ocl_on_wait, ocl_on_release_queue, ocl_on_release_context, ocl_on_create_user_event, ocl_on_set_user_event;

/* A kernel object and its arguments. OpenCL forbids setting one kernel's arguments from two threads at once. */
#pragma once

#include "opencl/state/buffers.h"

/* As platforms/opencl/recording/arguments.py reads them. */
enum ocl_argument_kind { UNSET, VALUE, BUFFER, LOCAL, SHARED_POINTER, OTHER_OBJECT, NULL_POINTER };

struct ocl_argument {
    uint32_t address_space; /* 0 if the driver doesn't say */
    bool is_constant;
    uint8_t float_width; /* of its elements, in bytes; 0 if they are not floating-point */
    enum ocl_argument_kind kind;
    size_t size;
    void *value; /* our copy, of a VALUE or a SHARED_POINTER */
    struct ocl_buffer *buffer;
};

struct ocl_kernel {
    handle kernel, program;
    const char *name;
    uint32_t row; /* in `kernels` */
    bool has_source;
    uint64_t code; /* a hash of its source and options, once a trace has asked */
    unsigned references;
    handle measured_on; /* the device for which `local_bytes` holds, or NULL */
    uint64_t local_bytes;
    uint32_t count;
    struct ocl_argument arguments[];
};

/* NULL if it is no kernel. It lives as long as the program's reference does. */
struct ocl_kernel *ocl_kernel(handle kernel);
/* The same for a handle that has just been made, and may have stood for another kernel. */
struct ocl_kernel *ocl_add_kernel(handle kernel);
void ocl_count_references(handle kernel, int change);
/* Takes over the hold on `held`. */
void ocl_set_argument(struct ocl_kernel *kernel, uint32_t index, enum ocl_argument_kind kind, size_t size,
                      const void *value, struct ocl_buffer *held);

/* Whether a launch can write through this argument. */
bool ocl_is_writable(const struct ocl_argument *argument);

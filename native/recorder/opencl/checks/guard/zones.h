/* What zones.c and sub_buffers.c share. */
#pragma once

#include "opencl/checks/guard/guard.h"

/* The larger buffer: a zone, the program's bytes, and another zone. */
struct ocl_padding {
    handle memory;
    size_t zone; /* bytes on each side */
    struct ocl_zones *zones;
    handle device; /* that it is checked on */
    bool is_shared; /* between devices */
    unsigned holders;
};

/* For a release that cannot be made now, inside the driver's own callback. Call it locked. */
void ocl_release_later(handle memory);

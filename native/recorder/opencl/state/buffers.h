/* What we know of a memory object. Fields that change are read and written with the recorder locked. */
#pragma once

#include "opencl/driver/api.h"
#include "record/records.h"

/* What last wrote a buffer, or may have. */
struct ocl_writer {
    text_id call; /* 0 if nothing has */
    uint32_t kernel;
    uint64_t launch; /* its own number; for a copy, how many launches came before */
    struct site site;
};

/* The bytes that hold NaN or Inf, and the row of numerics.c's table that says where those came from, or 0. */
struct ocl_non_finite {
    uint32_t origin;
    uint64_t start, end;
};

struct ocl_buffer {
    handle memory, context;
    uint64_t size, flags; /* as the program asked */
    struct ocl_buffer *root; /* itself, or for a sub-buffer its parent */
    uint64_t origin; /* within the root */
    bool is_plain; /* and not an image or a pipe */
    bool destroyed;
    unsigned holders;
    struct site created_at, destroyed_at;

    /* Of a root only. */
    struct ocl_writer writer;
    struct ocl_pages *pages; /* one of these two, if it is guarded */
    struct ocl_padding *padding;
    struct ocl_non_finite non_finite;
};

/* The buffer with this handle, which may be a destroyed one, or NULL. Hand it back with ocl_drop_buffer. */
struct ocl_buffer *ocl_hold_buffer(handle memory);
void ocl_drop_buffer(struct ocl_buffer *buffer);
void ocl_drop_buffer_locked(struct ocl_buffer *buffer);

/* Call these two locked. A retired buffer is remembered for a while. */
void ocl_add_buffer(struct ocl_buffer *buffer);
void ocl_retire_buffer(struct ocl_buffer *buffer);

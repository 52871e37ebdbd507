/* The records of whatever stopped a launch. */
#include "opencl/state/pending.h"

static struct table stops = TABLE("opencl-stops", opencl_stop, 256);
static struct table kept = TABLE("opencl-kept", launch, 4096);

void ocl_keep_launch(const struct launch *launch) {
    struct launch *row = table_length(&kept) < kept.capacity ? table_add(&kept) : NULL;
    if (row) copy_launch(row, launch);
}

static uint64_t distance(const struct opencl_stop *stop) {
    return stop->buffer_offset < 0 ? -stop->buffer_offset : stop->buffer_offset;
}

/* The row to write, or NULL if an earlier one says as much. */
static struct opencl_stop *row_for(const struct opencl_stop *stop) {
    uint32_t length = table_length(&stops);
    for (uint32_t number = 1; number <= length && stop->kind == GUARD_PAGE; number++) {
        struct opencl_stop *row = table_row(&stops, number);
        if (row->kind == GUARD_PAGE && !strcmp(row->kernel, stop->kernel) && row->buffer_size == stop->buffer_size)
            return row->launches[0] == stop->launches[0] && row->buffer == stop->buffer &&
                           distance(stop) < distance(row)
                       ? row
                       : NULL;
    }
    /* A runtime may take signals all day, so a crash outside any kernel replaces the one before it. */
    struct opencl_stop *last = length ? table_row(&stops, length) : NULL;
    if (last && stop->kind == CRASH && last->kind == CRASH && !last->kernel[0] && last->result == stop->result)
        return last;
    return length < stops.capacity ? table_add(&stops) : stop->kind == GUARD_PAGE ? NULL : last;
}

void ocl_store_stop(struct opencl_stop *stop, const struct launch **listed) {
    struct opencl_stop *row = row_for(stop);
    if (!row) return;
    stop->time = now(), stop->after_launch = launch_count();
    *row = *stop;
    for (size_t i = 0; i < COUNT(stop->launches) && listed[i]; i++) ocl_keep_launch(listed[i]);
}

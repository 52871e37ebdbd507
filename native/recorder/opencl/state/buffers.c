#include "opencl/state/buffers.h"

#include "base/map.h"

static struct map buffers_by_handle;
/* The most recently destroyed stay in the map, so that a stale handle is recognised. */
static struct ocl_buffer *destroyed[1024];
static size_t destroyed_count;

struct ocl_buffer *ocl_hold_buffer(handle memory) {
    recorder_lock();
    struct ocl_buffer *buffer = map_get(&buffers_by_handle, (uintptr_t)memory);
    if (buffer) buffer->holders++;
    recorder_unlock();
    return buffer;
}

void ocl_drop_buffer_locked(struct ocl_buffer *buffer) {
    if (!buffer || --buffer->holders) return;
    if (buffer->root != buffer) ocl_drop_buffer_locked(buffer->root);
    free(buffer);
}

void ocl_drop_buffer(struct ocl_buffer *buffer) {
    recorder_lock();
    ocl_drop_buffer_locked(buffer);
    recorder_unlock();
}

void ocl_add_buffer(struct ocl_buffer *buffer) { map_put(&buffers_by_handle, (uintptr_t)buffer->memory, buffer); }

void ocl_retire_buffer(struct ocl_buffer *buffer) {
    struct ocl_buffer **slot = &destroyed[destroyed_count++ % COUNT(destroyed)], *oldest = *slot;
    if (oldest && map_get(&buffers_by_handle, (uintptr_t)oldest->memory) == oldest)
        map_remove(&buffers_by_handle, (uintptr_t)oldest->memory);
    ocl_drop_buffer_locked(oldest);
    *slot = buffer;
}

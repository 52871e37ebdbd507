/* Reads, writes, copies and mappings: their failures, and what last wrote each buffer. */
#include <inttypes.h>

#include "opencl/hooks/hooks.h"

/* A failure's detail is the offset, the length and the buffer's size, where the call has them. */
static struct ocl_result transfer(struct call *call, int range_at) {
    struct ocl_result answer = ocl_try(call);
    if (!answer.result) return answer;
    char detail[80] = "";
    struct ocl_buffer *buffer = range_at ? ocl_hold_buffer(ARG(handle, 1)) : NULL;
    if (buffer)
        snprintf(detail, sizeof detail, "%" PRIu64 " %" PRIu64 " %" PRIu64, call->words[range_at],
                 call->words[range_at + 1], buffer->size);
    ocl_drop_buffer(buffer);
    ocl_note_result(call, answer.result, (struct failed_call){.detail = detail});
    return answer;
}

static int range_index(const struct call *call) {
    return strstr(call->binding->name, "Rect") || strstr(call->binding->name, "Image") ? 0 : 3;
}

/* `size` is 0 where the call has no one length. */
static void written(const struct call *call, handle memory, uint64_t size, handle source) {
    struct ocl_buffer *buffer = ocl_hold_buffer(memory), *from = source ? ocl_hold_buffer(source) : NULL;
    struct site site = python_site();
    if (buffer)
        EACH_CHECK(on_write) check->on_write(ARG(handle, 0), buffer);
    recorder_lock();
    if (buffer) buffer->root->writer = (struct ocl_writer){intern(call->binding->name), 0, launch_count(), site};
    if (buffer && from && from->root->non_finite.origin)
        buffer->root->non_finite = (struct ocl_non_finite){from->root->non_finite.origin, 0, buffer->root->size};
    else if (buffer && size == buffer->root->size) buffer->root->non_finite = (struct ocl_non_finite){0};
    ocl_drop_buffer_locked(buffer), ocl_drop_buffer_locked(from);
    recorder_unlock();
}

static void read_back(const struct call *call, uint64_t offset, uint64_t size) {
    EACH_CHECK(on_read_back) check->on_read_back(ARG(handle, 1), offset, size);
}

uint64_t ocl_on_read(struct call *call) {
    int range_at = range_index(call), result = transfer(call, range_at).result;
    if (!result) read_back(call, range_at ? call->words[3] : 0, range_at ? call->words[4] : UINT64_MAX);
    if (!result && ARG(uint32_t, 2)) ocl_sweep(true);
    return result;
}

uint64_t ocl_on_write(struct call *call) {
    int range_at = range_index(call), result = transfer(call, range_at).result;
    if (!result) written(call, ARG(handle, 1), range_at ? call->words[4] : 0, NULL);
    return result;
}

uint64_t ocl_on_fill(struct call *call) {
    int result = transfer(call, 4).result;
    if (!result) written(call, ARG(handle, 1), call->words[5], NULL);
    return result;
}

uint64_t ocl_on_copy(struct call *call) {
    int result = transfer(call, 0).result;
    if (!result) written(call, ARG(handle, 2), 0, ARG(handle, 1));
    return result;
}

uint64_t ocl_on_copy_rectangle(struct call *call) {
    handle source = ARG(handle, 1), target = ARG(handle, 2);
    size_t origins[2][3];
    EACH_CHECK(before_rectangle_copy) check->before_rectangle_copy(call, origins);
    int result = transfer(call, 0).result;
    if (!result) written(call, target, 0, source);
    return result;
}

uint64_t ocl_on_map(struct call *call) {
    struct ocl_result answer = transfer(call, 4);
    if (answer.result) return answer.returned;
    if (call->words[3] & CL_MAP_READ) read_back(call, call->words[4], call->words[5]);
    if (call->words[3] != CL_MAP_READ) written(call, ARG(handle, 1), 0, NULL);
    if (ARG(uint32_t, 2)) ocl_sweep(true);
    return answer.returned;
}

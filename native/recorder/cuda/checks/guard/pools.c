/* Buffers that a framework carves out of its own pool. They keep their addresses, which the framework checks.
 *
 * Each request is padded by two zones. The first follows the buffer. The last bytes of the block are left for the
 * next block's front zone, and the first block of a segment uses the segment's own. */
#include "cuda/checks/guard/state.h"

uint64_t firstfault_pool_padding(void) { return guard_enabled() ? 2 * POOL_ZONE : 0; }

void firstfault_pool_unguarded(const char *what) {
    if (guard_enabled()) report_unwatched(what);
}

static struct buffer *live_block_at(const struct context *context, device_pointer address) {
    struct buffer *buffer = buffer_in(&context->pooled_buffers, address);
    return buffer && buffer->address == address && !buffer->freed ? buffer : NULL;
}

static void lend_front(struct context *context, struct buffer *buffer, uint32_t borrower) {
    buffer->front_lent_to = borrower;
    set_alive(context, buffer, buffer->back && !borrower);
}

void firstfault_pool_took(device_pointer address, uint64_t extent) {
    struct context *context = lock_context_holding(address);
    if (!context && !(context = lock_current_context())) return;
    struct buffer *segment = buffer_in(&context->driver_buffers, address);
    if (segment) segment->is_segment = true;
    context->has_pool = true;
    const struct buffer *block = add_buffer(context, POOLED, address, extent, extent);
    /* Until we hear that this block is padded, its last bytes are data. */
    struct buffer *next = live_block_at(context, address + extent);
    if (next && next->front && !next->front_lent_to) lend_front(context, next, block ? block->id : UINT32_MAX);
    unlock_context(context);
}

static bool has_room_in_front(const struct context *context, device_pointer address) {
    const struct buffer *segment = buffer_in(&context->driver_buffers, address);
    const struct buffer *before = buffer_in(&context->pooled_buffers, address - 1);
    if (segment && segment->address == address) return segment->front;
    return before && before->back && before->address + before->extent == address;
}

void firstfault_pool_guard(device_pointer address, uint64_t size, handle stream) {
    struct context *context = lock_current_context();
    struct buffer *buffer = context ? live_block_at(context, address) : NULL;
    if (buffer) buffer->size = size;
    if (buffer && context->usable && buffer->extent >= size + 2 * POOL_ZONE) {
        uint64_t room = buffer->extent - size - POOL_ZONE;
        buffer->back = room < 2 * POOL_ZONE ? room : 2 * POOL_ZONE;
        buffer->front = has_room_in_front(context, address) ? POOL_ZONE : 0;
        if (!fill_new_buffer(context, buffer, stream)) buffer->front = buffer->back = 0;
        struct buffer *next = live_block_at(context, address + buffer->extent);
        if (next && next->front_lent_to == buffer->id) lend_front(context, next, 0);
    }
    unlock_context(context);
}

void firstfault_pool_gave_back(device_pointer address) {
    struct context *context = lock_context_holding(address);
    struct buffer *buffer = context ? live_block_at(context, address) : NULL;
    if (buffer) mark_freed(context, buffer);
    unlock_context(context);
}

void guard_unmapped(device_pointer address, uint64_t size) {
    struct context *context;
    flush_guards();
    for (size_t i = 0; (context = context_number(i)); i++) {
        pthread_mutex_lock(&context->mutex);
        remove_buffers_in(context, &context->pooled_buffers, address, size);
        struct buffer *next = live_block_at(context, address + size);
        if (next) lend_front(context, next, UINT32_MAX);
        unlock_context(context);
    }
}

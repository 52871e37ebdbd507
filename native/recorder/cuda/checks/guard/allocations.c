/* Buffers that come straight from the driver. The program gets an address one zone into a larger allocation.
 * A freed one is filled like a zone and held for a while, so that its address is not given out again. */
#include "cuda/checks/guard/state.h"

enum { PADDING = 2 * DRIVER_ZONE };
enum { LARGEST_HELD = 64 << 20, MOST_BYTES_HELD = 256 << 20, MOST_HELD = 256 };

static _Atomic bool a_pool_is_shared;

static struct queue *quarantine_of(struct context *context, enum kind kind) {
    return &context->quarantines[kind == STREAM_ORDERED];
}

static void sweep_now(struct context *context, const struct buffer *buffer, handle stream) {
    use_stream(context, stream, stream == context->own_stream ? NULL : stream_info_of(context, stream));
    add_sweep(context, buffer);
    send_batch(context);
}

static void give_back(struct context *context, struct buffer *buffer, handle stream) {
    device_pointer base = buffer->address - DRIVER_ZONE;
    bool in_stream = stream != context->own_stream;
    if (buffer->freed_event)
        driver()->cuStreamWaitEvent(stream, buffer->freed_event, 0), driver()->cuEventDestroy_v2(buffer->freed_event);
    sweep_now(context, buffer, stream);
    remove_buffer(context, buffer);
    if (in_stream) driver()->cuMemFreeAsync(base, stream);
    else OUTSIDE_CAPTURE driver() -> cuStreamSynchronize(stream), driver()->cuMemFree_v2(base);
}

static bool empty_quarantines(void) {
    struct context *context = lock_current_context();
    bool any = false;
    for (int i = 0; context && i < 2; i++)
        for (struct buffer *buffer; (buffer = dequeue(&context->quarantines[i])); any = true)
            give_back(context, buffer, context->own_stream);
    unlock_context(context);
    return any;
}

static bool guards_are_usable(void) {
    struct context *context = lock_current_context();
    bool usable = context && context->usable;
    unlock_context(context);
    return usable;
}

/* Makes the call with `more` added to one of its words. */
static bool allocate_more(const struct call *call, int word, uint64_t more) {
    struct call padded = *call;
    if (!call->words[0] || !call->words[word] || __builtin_add_overflow(call->words[word], more, &padded.words[word]))
        return false;
    if (!guards_are_usable()) return false;
    int result = forward(&padded);
    return (result == CUDA_OUT_OF_MEMORY && empty_quarantines() ? (int)forward(&padded) : result) == CUDA_OK;
}

static int adopt(const struct call *call, enum kind kind, uint64_t size, handle stream) {
    device_pointer *address = ARG(device_pointer *, 0);
    struct context *context = lock_current_context();
    struct buffer *buffer =
        context ? add_buffer(context, kind, *address + DRIVER_ZONE, size, size + DRIVER_ZONE) : NULL;
    if (buffer) {
        remove_buffers_in(context, &context->pooled_buffers, buffer->address, size);
        buffer->front = buffer->back = DRIVER_ZONE;
        if (fill_new_buffer(context, buffer, kind == PLAIN ? context->own_stream : stream)) *address = buffer->address;
        else remove_buffer(context, buffer);
    }
    unlock_context(context);
    record_allocation(API_CUDA, current_device(), call->binding->name, *address, size);
    return CUDA_OK;
}

static uint64_t unpadded(struct call *call, const char *what) {
    int result = call_wrapped(call);
    if (!result && call->words[1] && guards_are_usable()) report_unwatched(what);
    return result;
}

static const char no_room[] = "overruns of buffers that left no room for guards";

uint64_t on_guarded_allocate(struct call *call) {
    return allocate_more(call, 1, PADDING) ? (uint64_t)adopt(call, PLAIN, call->words[1], NULL)
                                           : unpadded(call, no_room);
}

uint64_t on_guarded_pitched(struct call *call) {
    uint64_t width = call->words[2], height = call->words[3];
    if (!width || !allocate_more(call, 3, PADDING / width + 1)) return unpadded(call, no_room);
    return adopt(call, PLAIN, *ARG(size_t *, 1) * height, NULL);
}

uint64_t on_guarded_allocate_async(struct call *call) {
    bool from_pool = call->binding->name[sizeof "cuMemAlloc" - 1] == 'F';
    handle stream = stream_of(call, ARG(handle, 2 + from_pool));
    if (is_capturing(stream)) return unpadded(call, "overruns of buffers that a graph allocates for itself");
    if (a_pool_is_shared)
        return unpadded(call, "overruns of buffers from pools, since one can be shared with other processes");
    if (!allocate_more(call, 1, PADDING)) return unpadded(call, no_room);
    return adopt(call, STREAM_ORDERED, call->words[1], stream);
}

uint64_t on_managed_allocate(struct call *call) { return unpadded(call, "overruns of managed memory"); }

uint64_t on_create_pool(struct call *call) {
    const struct {
        int allocation_type, handle_types;
    } *properties = ARG(const void *, 1);
    if (properties && properties->handle_types) a_pool_is_shared = true;
    return FORWARD(0);
}

static bool hold(struct context *context, struct buffer *buffer, handle stream) {
    bool in_stream = stream != context->own_stream;
    if (buffer->is_segment || buffer->size > LARGEST_HELD || !context->usable) return false;
    add_fills(context, buffer, AS_ZONE);
    if (!send_batch(context)) return false;
    if (!in_stream) driver()->cuStreamSynchronize(stream);
    else if (driver()->cuEventCreate(&buffer->freed_event, NO_TIMING) ||
             driver()->cuEventRecord(buffer->freed_event, stream))
        return false;
    mark_freed(context, buffer);
    buffer->stream_info = in_stream ? stream_info_of(context, stream) : NULL;
    struct queue *queue = quarantine_of(context, in_stream ? STREAM_ORDERED : PLAIN);
    enqueue(queue, buffer);
    while (queue->count > MOST_HELD || queue->bytes > MOST_BYTES_HELD) give_back(context, dequeue(queue), stream);
    return true;
}

/* `stream` is only for a free in stream order. Any other has waited for the device, as the driver's own does. */
static int release(struct call *call, bool in_stream, handle stream, bool can_hold) {
    device_pointer address = call->words[0];
    struct context *context = lock_context_holding(address);
    struct buffer *buffer = context ? buffer_in(&context->driver_buffers, address) : NULL;
    bool held = false;
    /* For a second free, the driver sees an address inside an allocation and refuses, as it would have. */
    if (buffer && buffer->address == address && !buffer->freed && buffer->kind != IMPORTED) {
        handle current = NULL;
        driver()->cuCtxGetCurrent(&current);
        if (current != context->handle && context->batch.params.count) {
            driver()->cuCtxSetCurrent(context->handle);
            send_batch(context);
            driver()->cuCtxSetCurrent(current);
        }
        if (!in_stream) stream = context->own_stream;
        record_free(address);
        if (can_hold && current == context->handle) {
            sweep_now(context, buffer, stream);
            if (!(held = hold(context, buffer, stream)) && !in_stream) driver()->cuStreamSynchronize(stream);
        }
        if (!held) {
            remove_buffers_in(context, &context->pooled_buffers, address, buffer->size);
            remove_buffer(context, buffer);
            call->words[0] -= DRIVER_ZONE;
        }
    }
    unlock_context(context);
    collect_overruns();
    return held ? CUDA_OK : call_wrapped(call);
}

uint64_t on_guarded_free(struct call *call) {
    flush_guards();
    struct context *context = lock_context_holding(call->words[0]);
    unlock_context(context);
    return release(call, false, NULL, context && !capture_may_be_open() && !driver()->cuCtxSynchronize());
}

uint64_t on_guarded_free_async(struct call *call) {
    handle stream = stream_of(call, ARG(handle, 1));
    flush_guards();
    return release(call, true, stream, !is_capturing(stream));
}

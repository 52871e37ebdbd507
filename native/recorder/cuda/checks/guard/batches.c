/* Checks and fills, gathered into as few launches as can be.
 *
 * A launch costs the host as much as one of the program's own, so all that falls between two of those shares one: the
 * checks after the first, the fills of new tensors, and the checks before the second. Any driver call that could
 * queue work or wait for it sends the batch first. */
#include "record/capture.h"
#include "cuda/checks/guard/state.h"

enum { FILLED_BY_A_BLOCK = 32768, MOST_BLOCKS = 8192, MOST_CHECKING_BLOCKS = 128, LONGEST_FILL = 1 << 30 };
enum { START_OF_FREED = 16384 };

static _Atomic int waiting_batches;

void record_fills(struct stream_info *stream_info, handle stream) {
    if (!stream_info->filled) OUTSIDE_CAPTURE driver() -> cuEventCreate(&stream_info->filled, NO_TIMING);
    if (stream_info->filled && !driver()->cuEventRecord(stream_info->filled, stream))
        stream_info->recorded = stream_info->fills;
}

/* Only the default stream is sure to be there later, when another needs to wait. */
static void fills_were_sent(struct stream_info *stream_info, handle stream) {
    if (stream_info->key && stream_info->recorded < stream_info->fills) record_fills(stream_info, stream);
}

bool send_batch(struct context *context) {
    struct batch *batch = &context->batch;
    struct guard_params *params = &batch->params;
    if (!params->count) return true;
    struct stream_info *stream_info = batch->stream_info;
    if (params->ordered)
        params->stream_info = stream_info->number, params->target = stream_info->checks_finished + batch->after_blocks;
    params->mapped = context->mapped_on_device, params->stream = stream_key(batch->stream);
    int result = launch_guard_kernel(context);
    if (!result && params->ordered) stream_info->checks_finished = params->target;
    if (!result && batch->has_fills && stream_info) fills_were_sent(stream_info, batch->stream);
    if (result && !is_kernel_fault(result)) {
        report_unwatched("some guards, as the driver refused the kernel that fills and checks them");
        if (batch->has_fills && !is_capturing(batch->stream)) context->usable = false;
    }
    params->count = params->ordered = params->copy = batch->blocks = batch->after_blocks = 0;
    batch->has_fills = false;
    waiting_batches--;
    return !result;
}

void use_stream(struct context *context, handle stream, struct stream_info *stream_info) {
    if (context->batch.stream != stream || context->batch.stream_info != stream_info) send_batch(context);
    context->batch.stream = stream, context->batch.stream_info = stream_info;
}

/* No other thread could send work to a thread's own stream, and a capture of ours reads memory behind our back. */
bool send_unless_it_can_wait(struct context *context, uint64_t capture) {
    return !capture && context->batch.stream != PER_THREAD_STREAM && !capture_mode ? true : send_batch(context);
}

void flush_guards(void) {
    struct context *context = waiting_batches ? lock_known_context() : NULL;
    if (context) send_batch(context);
    unlock_context(context);
}

static void add_item(struct context *context, struct range range, uint16_t task, uint32_t per_block, uint32_t most) {
    struct batch *batch = &context->batch;
    if (!context->usable) return;
    uint32_t blocks = range.length ? (range.length - 1) / per_block + 1 : 1;
    if (blocks > most) blocks = most;
    if (!batch->params.count) waiting_batches++;
    batch->params.items[batch->params.count++] = (struct item){range, batch->blocks, task, blocks};
    batch->blocks += blocks;
    batch->has_fills |= task == FILL;
    if (task == AFTER) batch->after_blocks += blocks;
}

void add_check(struct context *context, enum phase phase, uint64_t launch, struct range range) {
    struct batch *batch = &context->batch;
    struct guard_params *params = &batch->params;
    /* Only the checks before a launch can follow other items: they never look at what is being filled. */
    const struct item *last = params->count ? &params->items[params->count - 1] : NULL;
    uint64_t *number = phase == AFTER ? &params->after : &params->before;
    if (params->count == MOST_ITEMS || (last && (last->task == phase ? *number != launch : phase != BEFORE)))
        send_batch(context);
    *number = launch;
    add_item(context, range, phase, THREADS, MOST_CHECKING_BLOCKS);
}

/* Memory is often given out again at once, while the checks of its last use are still in the batch. */
static void make_way(struct context *context, device_pointer address, uint64_t size) {
    struct batch *batch = &context->batch;
    for (uint32_t i = 0; i < batch->params.count; i++) {
        const struct item *item = &batch->params.items[i];
        if (item->range.address >= address + size || item->range.address + item->range.length <= address) continue;
        if (item->task == AFTER && batch->stream_info && batch->stream_info->number < MOST_STREAMS)
            batch->params.ordered = true;
        else send_batch(context);
    }
}

static void add_fill(struct context *context, device_pointer address, uint64_t size, uint8_t byte) {
    for (uint64_t length; size; address += length, size -= length) {
        length = size < LONGEST_FILL ? size : LONGEST_FILL;
        if (context->batch.params.count == MOST_ITEMS) send_batch(context);
        add_item(context, (struct range){address, length, byte * 0x01010101u}, FILL, FILLED_BY_A_BLOCK, MOST_BLOCKS);
    }
}

void add_fills(struct context *context, const struct buffer *buffer, enum contents contents) {
    make_way(context, buffer->address - buffer->front, buffer->front + buffer->size + buffer->back);
    add_fill(context, buffer->address - buffer->front, buffer->front, PATTERN);
    add_fill(context, buffer->address + buffer->size, buffer->back, PATTERN);
    if (contents == POISON_AT_ENDS) {
        uint64_t tail = (buffer->size - POISONED_END) / POOL_ZONE * POOL_ZONE;
        add_fill(context, buffer->address, POISONED_END, 0xFF);
        add_fill(context, buffer->address + tail, buffer->size - tail, 0xFF);
    } else if (contents != UNTOUCHED) {
        add_fill(context, buffer->address, buffer->size, contents == POISON ? 0xFF : PATTERN);
    }
}

void add_zones(struct context *context, const struct buffer *buffer, uint32_t tag, enum phase phase, uint64_t launch) {
    if (buffer->freed) {
        uint32_t length = at_most(buffer->size, phase == SWEEP || tag & IS_ARGUMENT ? UINT32_MAX : START_OF_FREED);
        return add_check(context, phase, launch, (struct range){buffer->address, length, tag});
    }
    add_check(context, phase, launch, (struct range){buffer->address + buffer->size, buffer->back, tag});
    if (buffer->front && !buffer->front_lent_to)
        add_check(context, phase, launch,
                  (struct range){buffer->address - buffer->front, buffer->front, tag | IN_FRONT});
}

/* One that was allocated in a capture has its zones only while that graph runs. */
bool can_check(const struct buffer *buffer, uint64_t capture) {
    return buffer->back && !buffer->is_segment && (!buffer->capture || buffer->capture == capture) &&
           !(buffer->freed && (buffer->kind == POOLED || capture));
}

void add_sweep(struct context *context, const struct buffer *buffer) {
    if (can_check(buffer, 0)) add_zones(context, buffer, tag_of(buffer), SWEEP, launch_count());
}

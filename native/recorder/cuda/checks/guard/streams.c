/* Filling new buffers, and keeping that ahead of their first use. A program may allocate a tensor in one stream and
 * write it in another with no wait between them, so that other stream is made to wait for the fill. */

#include "record/capture.h"
#include "cuda/checks/guard/state.h"

enum { MOST_WAITS = 1 << 16 };

struct stream_info *stream_info_of(struct context *context, handle stream) {
    uint64_t key = stream_key(stream);
    if (context->batch.stream_info && context->batch.stream_info->key == key) return context->batch.stream_info;
    recorder_lock();
    struct stream_info *stream_info = map_get(&context->infos_by_stream, key);
    if (!stream_info && map_put(&context->infos_by_stream, key, stream_info = calloc(1, sizeof *stream_info))) {
        *stream_info = (struct stream_info){key, context->stream_infos ? context->stream_infos->number + 1 : 0,
                                            .next = context->stream_infos};
        context->stream_infos = stream_info;
    }
    recorder_unlock();
    return stream_info;
}

uint64_t capture_of(handle stream) {
    int status = 0;
    uint64_t id = 0;
    if (!is_capturing(stream)) return 0;
    driver()->cuStreamGetCaptureInfo_v2(stream, &status, &id, NULL, NULL, NULL);
    return id + 1;
}

/* Poison is most of what guards cost a training loop, whose steps repeat. So after its first few, a large tensor is
 * poisoned whole only now and then, and otherwise at its ends, where a loop that stops short leaves its gap. */
static enum contents contents_for(struct context *context, const struct buffer *buffer) {
    enum { GIBIBYTES_IN_FULL = 128, LARGE = 8 * POISONED_END, ONE_IN = 16 };
    /* In a graph, poison would be written again at each replay, over what the program had put there in between. */
    if (buffer->capture || guard_only_kernel()) return UNTOUCHED;
    if (buffer->kind != POOLED || buffer->size <= LARGE || capture_mode) return POISON;
    uint64_t before = context->poisoned_bytes;
    context->poisoned_bytes += buffer->size;
    if (before >> 30 < GIBIBYTES_IN_FULL || (hash_bytes(0, &before, sizeof before) >> 32) % ONE_IN == 0) return POISON;
    static _Atomic bool has_told;
    if (!has_told)
        report_unwatched(
            "never-written memory in the middle of most tensors over 4 MiB, after the first 128 GiB of those");
    has_told = true;
    return POISON_AT_ENDS;
}

bool fill_new_buffer(struct context *context, struct buffer *buffer, handle stream) {
    bool is_own = stream == context->own_stream, filled = false;
    if (!is_own && !(buffer->stream_info = stream_info_of(context, stream))) return false;
    buffer->capture = is_own ? 0 : capture_of(stream);
    buffer->in_graph = buffer->capture;
    use_stream(context, stream, buffer->stream_info);
    add_fills(context, buffer, contents_for(context, buffer));
    if (is_own) {
        OUTSIDE_CAPTURE filled = send_batch(context) && !driver()->cuStreamSynchronize(stream);
    } else if (buffer->kind == POOLED) {
        buffer->fill = ++buffer->stream_info->fills;
        buffer->stream_info->capture = buffer->capture;
        filled = send_unless_it_can_wait(context, buffer->capture);
    } else {
        filled = send_batch(context);
    }
    buffer->checked_on = buffer->stream_info, buffer->checked_at = context->work;
    set_alive(context, buffer, filled);
    if (filled) count_guarded(buffer->kind);
    return filled;
}

static void wait_for(struct context *context, struct stream_info *stream_info, uint64_t fill, handle stream,
                     uint64_t capture) {
    const uint64_t pair[] = {stream_info->key, stream_key(stream)};
    if (pair[0] == pair[1] || stream_info->capture != capture) return;
    uint64_t key = hash_bytes(0, pair, sizeof pair);
    recorder_lock();
    bool has_waited = (uintptr_t)map_get(&context->waits, key) >= fill;
    if (context->waits.used >= MOST_WAITS) map_clear(&context->waits);
    if (!has_waited) map_put(&context->waits, key, (void *)(uintptr_t)stream_info->fills);
    recorder_unlock();
    if (has_waited) return;
    if (context->batch.stream_info == stream_info) send_batch(context);
    /* While another stream captures, work on the default stream would spoil that capture. */
    if (!stream_info->key && stream_info->recorded < fill && !capture_may_be_open()) record_fills(stream_info, NULL);
    if (stream_info->recorded >= fill) driver()->cuStreamWaitEvent(stream, stream_info->filled, 0);
}

void order_after_fill(struct context *context, const struct buffer *buffer, handle stream, uint64_t capture) {
    if (buffer->kind == POOLED && buffer->stream_info && buffer->capture == capture)
        wait_for(context, buffer->stream_info, buffer->fill, stream, capture);
}

void order_after_every_fill(struct context *context, handle stream, uint64_t capture) {
    for (struct stream_info *stream_info = context->has_pool ? context->stream_infos : NULL; stream_info;
         stream_info = stream_info->next)
        wait_for(context, stream_info, stream_info->fills, stream, capture);
}

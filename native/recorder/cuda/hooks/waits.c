/* Which launches are known to have finished: those that the program has successfully waited for. */

#include "base/map.h"
#include "cuda/hooks/hooks.h"

/* A point in a stream's work. */
struct mark {
    int device;
    uint64_t stream, launch;
};

static struct map marks_by_event;

static struct mark mark_now(uint64_t stream) {
    struct mark mark = {current_device(), stream, 0};
    recorder_lock();
    mark.launch = launch_count();
    recorder_unlock();
    return mark;
}

static void reached(struct mark mark) {
    recorder_lock();
    if (mark.launch) record_finished(API_CUDA, mark.device, mark.stream, mark.launch);
    recorder_unlock();
}

static int wait_for(struct call *call, struct mark mark) {
    int result = FORWARD(0);
    if (!result) reached(mark);
    return result;
}

static int wait_for_stream(struct call *call, handle stream) {
    EACH_CHECK(before_wait) check->before_wait(stream);
    return wait_for(call, mark_now(stream_key(stream)));
}

uint64_t on_stream_wait(struct call *call) { return wait_for_stream(call, stream_of(call, ARG(handle, 0))); }

uint64_t on_stream_query(struct call *call) {
    return wait_for(call, mark_now(stream_key(stream_of(call, ARG(handle, 0)))));
}

uint64_t on_copy_to_host(struct call *call) {
    return call->words[2] ? wait_for_stream(call, stream_of(call, NULL)) : FORWARD(0);
}

uint64_t on_context_wait(struct call *call) {
    handle current = NULL, named = call->binding->variant & SECOND_VERSION ? ARG(handle, 0) : NULL;
    driver()->cuCtxGetCurrent(&current);
    return named && named != current ? FORWARD(0) : wait_for(call, mark_now(EVERY_STREAM));
}

uint64_t on_event_record(struct call *call) {
    handle stream = stream_of(call, ARG(handle, 1));
    struct mark mark = is_capturing(stream) ? (struct mark){0} : mark_now(stream_key(stream));
    int result = FORWARD(0);
    if (result) return result;
    recorder_lock();
    struct mark *kept = map_get(&marks_by_event, call->words[0]);
    if (kept || map_put(&marks_by_event, call->words[0], kept = malloc(sizeof *kept))) *kept = mark;
    recorder_unlock();
    return result;
}

uint64_t on_event_wait(struct call *call) {
    recorder_lock();
    struct mark *kept = map_get(&marks_by_event, call->words[0]), mark = kept ? *kept : (struct mark){0};
    recorder_unlock();
    return wait_for(call, mark);
}

uint64_t on_event_destroy(struct call *call) {
    recorder_lock();
    free(map_remove(&marks_by_event, call->words[0]));
    recorder_unlock();
    return FORWARD(0);
}

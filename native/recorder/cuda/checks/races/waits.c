/* The calls that order streams. Where a call's order is not known we log a stronger one, which can only hide a race. */
#include "cuda/checks/races/races.h"

static uint64_t on_event(struct call *call, enum order_kind kind, int stream_at, bool is_external) {
    handle stream = stream_of(call, ARG(handle, stream_at));
    int result = call_wrapped(call);
    if (result) return result;
    if (is_capturing(stream)) {
        if (is_external) note_graph_uses_events(graph_being_captured(stream));
        return result;
    }
    struct order_row row = row_for(kind, stream);
    row.subject = call->words[1 - stream_at];
    log_unlocked(row);
    return result;
}

static uint64_t on_record(struct call *call) { return on_event(call, ORDER_RECORD, 1, false); }
static uint64_t on_flagged_record(struct call *call) { return on_event(call, ORDER_RECORD, 1, ARG(unsigned, 2)); }
static uint64_t on_wait_event(struct call *call) { return on_event(call, ORDER_WAIT, 0, ARG(unsigned, 2)); }

static void event_has_finished(uint64_t event) {
    host_has_waited((struct order_row){.kind = ORDER_HOST_WAITS_EVENT, .api = API_CUDA, .subject = event});
}

static uint64_t on_event_finished(struct call *call) {
    int result = call_wrapped(call);
    if (!result) event_has_finished(call->words[0]);
    return result;
}

static uint64_t on_elapsed_time(struct call *call) {
    int result = call_wrapped(call);
    if (!result) event_has_finished(call->words[1]), event_has_finished(call->words[2]);
    return result;
}

static uint64_t on_stream_finished(struct call *call) {
    int result = call_wrapped(call);
    if (!result) log_host_wait(ORDER_HOST_WAITS_STREAM, stream_of(call, ARG(handle, 0)));
    return result;
}

static uint64_t on_device_finished(struct call *call) {
    int result = call_wrapped(call);
    if (!result) log_host_wait(ORDER_HOST_WAITS_DEVICE, NULL);
    return result;
}

/* A callback or a flag in memory can tell any thread or stream how far this stream has come. */
static uint64_t on_signal(struct call *call) {
    handle stream = stream_of(call, ARG(handle, 0));
    bool captured = is_capturing(stream);
    if (captured) note_graph_uses_events(graph_being_captured(stream));
    else unwatch_pinned(0, UINT64_MAX);
    int result = call_wrapped(call);
    if (!result && !captured)
        log_host_wait(strstr(call->binding->name, "Value") || strstr(call->binding->name, "MemOp")
                          ? ORDER_HOST_WAITS_DEVICE
                          : ORDER_HOST_WAITS_STREAM,
                      stream);
    return result;
}

handler *ordering_hook(const char *name) {
    static const struct {
        const char *name;
        handler *handler;
    } hooks[] = {
        {"cuEventRecord", on_record},
        {"cuEventRecordWithFlags", on_flagged_record},
        {"cuStreamWaitEvent", on_wait_event},
        {"cuEventSynchronize", on_event_finished},
        {"cuEventQuery", on_event_finished},
        {"cuEventElapsedTime", on_elapsed_time},
        {"cuStreamSynchronize", on_stream_finished},
        {"cuStreamQuery", on_stream_finished},
        {"cuCtxSynchronize", on_device_finished},
        {"cuCtxRecordEvent", on_device_finished},
        {"cuCtxWaitEvent", on_device_finished},
        {"cuLaunchHostFunc", on_signal},
        {"cuStreamAddCallback", on_signal},
        {"cuStreamWriteValue32", on_signal},
        {"cuStreamWriteValue64", on_signal},
        {"cuStreamWaitValue32", on_signal},
        {"cuStreamWaitValue64", on_signal},
        {"cuStreamBatchMemOp", on_signal},
    };
    for (size_t i = 0; i < COUNT(hooks); i++)
        if (!strcmp(hooks[i].name, name)) return hooks[i].handler;
    return NULL;
}

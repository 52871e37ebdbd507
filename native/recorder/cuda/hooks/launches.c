/* The launch path: the three ways to launch a kernel, and the launch of a graph. */

#include "cuda/hooks/hooks.h"
#include "cuda/state/graphs.h"

static int forward_launch(struct call *call, struct launch *launch, const struct request *request, handle stream) {
    continue_launch(&(struct launch_context){call, launch, request, stream, CHECKS});
    return launch->result;
}

static inline void launch_accepted(const struct launch *launch, handle stream) {
    static _Atomic int blocking = -1;
    record_launch_accepted(launch);
    if (blocking < 0) blocking = getenv("CUDA_LAUNCH_BLOCKING") && atoi(getenv("CUDA_LAUNCH_BLOCKING"));
    if (blocking && !launch->graph && launch->number) {
        recorder_lock();
        record_finished(API_CUDA, launch->device, launch->stream, launch->number);
        recorder_unlock();
    }
    EACH_CHECK(on_queued) check->on_queued(launch, stream);
}

static int launch_kernel(struct call *call, const struct request *request) {
    struct launch launch;
    if (!describe_launch(&launch, request)) {
        EACH_CHECK(before_own_launch) check->before_own_launch();
        return FORWARD(0);
    }
    /* A captured launch doesn't run now. It is recorded with its graph, unless it is refused. */
    bool captured = is_capturing(request->stream);
    if (!captured) {
        recorder_lock();
        record_launch(&launch);
        recorder_unlock();
    }
    if (forward_launch(call, &launch, request, request->stream) == CUDA_OK) {
        if (captured) remember_captured(&launch);
        else launch_accepted(&launch, request->stream);
        return CUDA_OK;
    }

    recorder_lock();
    if (captured) record_launch(&launch);
    bool first_refusal = record_launch_result(&launch);
    recorder_unlock();
    if (first_refusal) note_kernel_limits(&launch, request->function);
    return launch.result;
}

static int launch_from_arguments(struct call *call, void **extra) {
    struct request request = request_of_arguments(call, extra);
    return launch_kernel(call, &request);
}

uint64_t on_launch(struct call *call) { return launch_from_arguments(call, ARG(void **, 10)); }

uint64_t on_cooperative_launch(struct call *call) { return launch_from_arguments(call, NULL); }

uint64_t on_configured_launch(struct call *call) {
    const struct launch_config *config = ARG(const struct launch_config *, 0);
    if (!config) return FORWARD(0);
    struct request request = request_of_config(call, config);
    return launch_kernel(call, &request);
}

uint64_t on_graph_launch(struct call *call) {
    handle stream = stream_of(call, ARG(handle, 1));
    if (is_capturing(stream)) return FORWARD(0);
    struct launch launch;
    describe_launch(&launch, &(struct request){.stream = stream});
    recorder_lock();
    launch.graph = graph_number(ARG(handle, 0));
    record_launch(&launch);
    recorder_unlock();
    forward_launch(call, &launch, NULL, stream);
    recorder_lock();
    record_launch_result(&launch);
    recorder_unlock();
    if (!launch.result) launch_accepted(&launch, stream);
    return launch.result;
}

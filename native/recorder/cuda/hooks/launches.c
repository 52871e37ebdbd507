/* The three ways to launch a kernel. */
#include "cuda/checks/guard/guard.h"
#include "cuda/checks/numerics/numerics.h"
#include "base/settings.h"

static bool guarding, tracing;

__attribute__((constructor)) static void read_settings(void) { guarding = guard_enabled(), tracing = numerics_enabled(); }

int forward_launch(struct call *call, struct launch *launch, const struct request *request, handle stream) {
    load_fence(launch->device);
    if (!guarding && !tracing) return launch->result = FORWARD(0);
    struct checklist list;
    struct inspection *inspection = tracing ? inspect_before(request) : NULL;
    if (guarding) guard_before(&list, launch, request, stream);
    launch->result = FORWARD(0);
    if (guarding) guard_after(&list, launch);
    inspect_after(inspection, launch, stream);
    return launch->result;
}

static int launch_kernel(struct call *call, const struct request *request) {
    struct launch launch;
    if (!describe_launch(&launch, request)) return FORWARD(0);
    /* A captured launch doesn't run now. It is recorded with its graph, unless it is refused. */
    bool captured = is_capturing(request->stream);
    if (!captured) {
        recorder_lock();
        record_launch(&launch);
        recorder_unlock();
    }
    if (forward_launch(call, &launch, request, request->stream) == CUDA_OK) {
        if (captured)
            remember_captured(&launch);
        else
            launch_accepted(&launch, request->stream);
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
    return launch_kernel(call, &(struct request){
        .function = ARG(handle, 0),
        .grid = {ARG(uint32_t, 1), ARG(uint32_t, 2), ARG(uint32_t, 3)},
        .block = {ARG(uint32_t, 4), ARG(uint32_t, 5), ARG(uint32_t, 6)},
        .shared_bytes = ARG(uint32_t, 7),
        .stream = stream_of(call, ARG(handle, 8)),
        .parameters = ARG(void **, 9),
        .extra = extra,
    });
}

uint64_t on_launch(struct call *call) { return launch_from_arguments(call, ARG(void **, 10)); }

uint64_t on_cooperative_launch(struct call *call) { return launch_from_arguments(call, NULL); }

uint64_t on_configured_launch(struct call *call) {
    const struct launch_config *config = ARG(const struct launch_config *, 0);
    if (!config) return FORWARD(0);
    return launch_kernel(call, &(struct request){
        .function = ARG(handle, 1),
        .grid = {config->grid[0], config->grid[1], config->grid[2]},
        .block = {config->block[0], config->block[1], config->block[2]},
        .shared_bytes = config->shared_bytes,
        .stream = stream_of(call, config->stream),
        .parameters = ARG(void **, 2),
        .extra = ARG(void **, 3),
    });
}

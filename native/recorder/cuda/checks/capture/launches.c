/* A launch while capturing. A fault takes the device's memory with it, so the inputs are copied to the host first.
 * They reach the disk only if the launch turns out to be wanted. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cuda/checks/capture/capture.h"

#define SAVE_AFTER UINT64_C(2000000000) /* nanoseconds: a launch that takes longer may never end, so it is saved */

pthread_mutex_t capture_mutex = PTHREAD_MUTEX_INITIALIZER;
THREAD_LOCAL bool unrolling_graph;
static struct snapshot *_Atomic running;

void capture_aborting(void) {
    struct snapshot *snapshot = running;
    if (snapshot) save_snapshot(snapshot, CAPTURE_FAULTED);
}

int launch_and_wait(const struct pending *pending, int *ending) {
    int result = *ending = as_usual(pending->call);
    if (result) return result;
    uint64_t start = now(), waited;
    while ((*ending = driver()->cuStreamQuery(pending->stream), waited = now() - start), *ending == CUDA_NOT_READY) {
        if (waited > SAVE_AFTER && running && !running->number) save_snapshot(running, CAPTURE_RUNNING);
        if (waited > 1000000) usleep(200);
    }
    if (!*ending) *ending = fence_after_wait(false);
    if (!*ending) capture_timed(&pending->launch, waited);
    return result;
}

static int launch_and_keep(const struct pending *pending) {
    /* After an earlier launch's fault, this one is innocent. */
    bool is_healthy = !driver()->cuStreamSynchronize(pending->stream), was_broken = guard_was_overwritten();
    bool can_be_first = is_healthy && !(was_broken && capture_mode == CAPTURE_FAULTING);
    struct snapshot *snapshot = running = can_be_first ? take_snapshot(pending, true) : NULL;
    if (!snapshot) return as_usual(pending->call);
    int ending, result = launch_and_wait(pending, &ending);
    /* With blocking launches, the launch itself reports its fault. */
    bool faulted = result ? driver()->cuStreamSynchronize(pending->stream) : ending || (!was_broken && guard_was_overwritten());
    if (faulted)
        save_snapshot(snapshot, CAPTURE_FAULTED);
    else if (snapshot->number || (!result && capture_mode != CAPTURE_FAULTING))
        save_snapshot(snapshot, CAPTURE_PASSED);
    running = NULL;
    return result;
}

static int launch_alone(const struct pending *pending) {
    int ending;
    driver()->cuCtxSynchronize();
    return launch_and_wait(pending, &ending);
}

static bool talks_to_other_devices(const struct launch *launch) {
    recorder_lock();
    const struct kernel *kernel = kernel_row(launch->kernel);
    bool talks = kernel && (strstr(text_of(kernel->name), "nccl") || strstr(text_of(kernel->name), "nvshmem"));
    recorder_unlock();
    if (talks) capture_skipped(launch, "it waits for other devices, so it cannot run alone");
    return talks;
}

/* All of them: a launch's row keeps only the first. */
static void read_parameters(struct pending *pending, const struct request *request) {
    const struct signature *signature = pending->signature = signature_of(request->function);
    size_t size = signature ? signature->size : 0, packed_size = 0;
    if (!signature || !(pending->parameters = calloc(1, size + 1))) return;
    pending->parameter_size = size;
    for (uint32_t i = 0; request->parameters && i < signature->count; i++)
        if (request->parameters[i])
            memcpy(pending->parameters + signature->parameters[i].offset, request->parameters[i], signature->parameters[i].size);
    const void *packed = request->parameters ? NULL : packed_arguments(request->extra, &packed_size);
    if (packed) memcpy(pending->parameters, packed, packed_size < size ? packed_size : size);
}

static int handle_launch(struct pending *pending, const struct request *request) {
    if (is_capturing(request->stream)) return as_usual(pending->call);
    pending->function = request->function, pending->stream = request->stream;
    if (!describe_launch(&pending->launch, request)) return as_usual(pending->call);
    pending->launch.graph = unrolling_graph;
    recorder_lock();
    pending->launch.number = launch_count() + 1;
    recorder_unlock();
    read_parameters(pending, request);

    int result = CUDA_OK;
    bool is_serial = capture_mode == CAPTURE_SERIAL;
    if ((is_serial || capture_wanted(&pending->launch)) && !talks_to_other_devices(&pending->launch)) {
        pthread_mutex_lock(&capture_mutex);
        OUTSIDE_CAPTURE result = (is_serial ? launch_alone : capture_mode == CAPTURE_REPEAT ? launch_and_repeat : launch_and_keep)(pending);
        pthread_mutex_unlock(&capture_mutex);
    } else {
        result = as_usual(pending->call);
    }
    if (!result) note_given(&pending->launch, pending->parameters, pending->parameter_size);
    free(pending->parameters);
    return result;
}

static int from_arguments(struct call *call, void **extra, bool cooperative) {
    return handle_launch(&(struct pending){call, .cooperative = cooperative}, &(struct request){
        .function = ARG(handle, 0),
        .grid = {ARG(uint32_t, 1), ARG(uint32_t, 2), ARG(uint32_t, 3)},
        .block = {ARG(uint32_t, 4), ARG(uint32_t, 5), ARG(uint32_t, 6)},
        .shared_bytes = ARG(uint32_t, 7),
        .stream = stream_of(call, ARG(handle, 8)),
        .parameters = ARG(void **, 9),
        .extra = extra,
    });
}

uint64_t around_launch(struct call *call) { return from_arguments(call, ARG(void **, 10), false); }

uint64_t around_cooperative_launch(struct call *call) { return from_arguments(call, NULL, true); }

uint64_t around_configured_launch(struct call *call) {
    const struct launch_config *config = ARG(const struct launch_config *, 0);
    if (!config) return as_usual(call);
    struct pending pending = {.call = call};
    for (uint32_t i = 0; config->attributes && i < config->attribute_count; i++) {
        const struct launch_attribute *attribute = &config->attributes[i];
        if (attribute->id == COOPERATIVE_ATTRIBUTE) pending.cooperative = attribute->value[0];
        if (attribute->id == CLUSTER_ATTRIBUTE) memcpy(pending.cluster, attribute->value, sizeof pending.cluster);
    }
    struct request request = {ARG(handle, 1), .shared_bytes = config->shared_bytes, .stream = stream_of(call, config->stream),
                              .parameters = ARG(void **, 2), .extra = ARG(void **, 3)};
    memcpy(request.grid, config->grid, sizeof request.grid);
    memcpy(request.block, config->block, sizeof request.block);
    return handle_launch(&pending, &request);
}

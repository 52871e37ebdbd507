/* Decides, for each launch, whether and how it is captured. */

#include "cuda/checks/capture/capture.h"

THREAD_LOCAL bool unrolling_graph;

static bool talks_to_other_devices(const struct launch *launch) {
    recorder_lock();
    const struct kernel *kernel = kernel_row(launch->kernel);
    bool talks = kernel && (strstr(text_of(kernel->name), "nccl") || strstr(text_of(kernel->name), "nvshmem"));
    recorder_unlock();
    if (talks) capture_skipped(launch, "it waits for other devices, so it cannot run alone");
    return talks;
}

void read_parameters(struct pending *pending, const struct request *request) {
    const struct signature *signature = pending->signature = signature_of(request->function);
    size_t size = signature ? signature->size : 0, packed_size = 0;
    if (!signature || !(pending->parameters = calloc(1, size + 1))) return;
    pending->parameter_size = size;
    for (uint32_t i = 0; request->parameters && i < signature->count; i++)
        if (request->parameters[i])
            memcpy(pending->parameters + signature->parameters[i].offset, request->parameters[i],
                   signature->parameters[i].size);
    const void *packed = request->parameters ? NULL : packed_arguments(request->extra, &packed_size);
    if (packed) memcpy(pending->parameters, packed, packed_size < size ? packed_size : size);
}

static int handle_launch(struct pending *pending, const struct request *request) {
    if (is_capturing(request->stream)) return call_wrapped(pending->call);
    pending->function = request->function, pending->stream = request->stream;
    if (!describe_launch(&pending->launch, request)) return call_wrapped(pending->call);
    pending->launch.graph = unrolling_graph;
    recorder_lock();
    pending->launch.number = launch_count() + 1;
    recorder_unlock();
    read_parameters(pending, request);

    int result = CUDA_OK;
    bool is_serial = capture_mode == CAPTURE_SERIAL;
    if ((is_serial || capture_wanted(&pending->launch)) && !talks_to_other_devices(&pending->launch)) {
        pthread_mutex_lock(&capture_mutex);
        OUTSIDE_CAPTURE result = (is_serial                        ? launch_alone
                                  : capture_mode == CAPTURE_REPEAT ? launch_and_repeat
                                                                   : launch_and_keep)(pending);
        pthread_mutex_unlock(&capture_mutex);
    } else {
        result = call_wrapped(pending->call);
    }
    if (!result) note_given(&pending->launch, pending->parameters, pending->parameter_size);
    free(pending->parameters);
    return result;
}

static int from_arguments(struct call *call, void **extra, bool cooperative) {
    struct request request = request_of_arguments(call, extra);
    return handle_launch(&(struct pending){call, .cooperative = cooperative}, &request);
}

uint64_t around_launch(struct call *call) { return from_arguments(call, ARG(void **, 10), false); }

uint64_t around_cooperative_launch(struct call *call) { return from_arguments(call, NULL, true); }

uint64_t around_configured_launch(struct call *call) {
    const struct launch_config *config = ARG(const struct launch_config *, 0);
    if (!config) return call_wrapped(call);
    struct pending pending = {.call = call};
    for (uint32_t i = 0; config->attributes && i < config->attribute_count; i++) {
        const struct launch_attribute *attribute = &config->attributes[i];
        if (attribute->id == COOPERATIVE_ATTRIBUTE) pending.cooperative = attribute->value[0];
        if (attribute->id == CLUSTER_ATTRIBUTE) memcpy(pending.cluster, attribute->value, sizeof pending.cluster);
    }
    struct request request = request_of_config(call, config);
    return handle_launch(&pending, &request);
}

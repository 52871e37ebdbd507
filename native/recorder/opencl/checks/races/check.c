/* The races check, and the ways in which the host learns that commands have finished. */
#include "opencl/checks/races/races.h"

static void log_wait(enum order_kind kind, handle queue, uint32_t count, const handle *events) {
    ocl_collect_probes(), ocl_check_sources();
    struct order_row row = ocl_order_row(kind, queue);
    recorder_lock();
    for (uint32_t i = 0; i < count; i++) row.subject = events ? (uintptr_t)events[i] : 0, log_order(&row);
    recorder_unlock();
}

static void log_event_wait(const struct call *call) {
    log_wait(ORDER_HOST_WAITS_EVENT, NULL, 1, &(handle){ARG(handle, 0)});
}

static uint64_t on_finish(struct call *call) {
    int result = call_wrapped(call);
    if (!result) log_wait(ORDER_HOST_WAITS_STREAM, ARG(handle, 0), 1, NULL);
    return result;
}

static uint64_t on_wait(struct call *call) {
    int result = call_wrapped(call);
    if (!result) log_wait(ORDER_HOST_WAITS_EVENT, NULL, ARG(uint32_t, 0), ARG(const handle *, 1));
    return result;
}

static uint64_t on_event_info(struct call *call) {
    int result = call_wrapped(call);
    if (!result && ARG(uint32_t, 1) == CL_EVENT_COMMAND_EXECUTION_STATUS && call->words[3] && !*ARG(int *, 3))
        log_event_wait(call);
    return result;
}

/* Only a finished command has its times. */
static uint64_t on_profiling_info(struct call *call) {
    int result = call_wrapped(call);
    if (!result) log_event_wait(call);
    return result;
}

/* What the callback does is not seen, so the host counts as having waited, which can only hide a race. */
static uint64_t on_callback(struct call *call) {
    ocl_unwatch_sources(0, UINT64_MAX);
    log_event_wait(call);
    return call_wrapped(call);
}

static uint64_t on_user_event(struct call *call) {
    uint64_t event = call_wrapped(call);
    if (event) log_wait(ORDER_USER_EVENT, NULL, 1, &(handle){(handle)event});
    return event;
}

static uint64_t on_user_event_set(struct call *call) {
    ocl_unwatch_sources(0, UINT64_MAX); /* a write that waited for it may rightly have had its source filled since */
    return log_event_wait(call), call_wrapped(call);
}

static void choose(struct binding *binding) {
    static const struct {
        const char *name;
        handler *handler;
    } hooks[] = {
        {"clFinish", on_finish},
        {"clWaitForEvents", on_wait},
        {"clGetEventInfo", on_event_info},
        {"clGetEventProfilingInfo", on_profiling_info},
        {"clSetEventCallback", on_callback},
        {"clCreateUserEvent", on_user_event},
        {"clSetUserEventStatus", on_user_event_set},
    };
    handler *wrapper = ocl_command_hook(binding->name);
    for (size_t i = 0; i < COUNT(hooks); i++)
        if (!strcmp(hooks[i].name, binding->name)) wrapper = hooks[i].handler;
    if (wrapper) wrap(binding, wrapper);
    wrap(binding, ocl_guard_targets);
}

/* The next buffer may get the same handle. */
static void forget_buffer(struct ocl_buffer *buffer) {
    struct order_row row = {.kind = ORDER_NEW_MEMORY, .api = API_OPENCL, .block = (uintptr_t)buffer->memory};
    row.size = buffer->size;
    ocl_unwatch_buffer_locked(buffer);
    if (buffer->root == buffer) log_order(&row);
}

const struct check ocl_races_check = {
    .enabled = races_enabled, .choose = choose, .around_launch = ocl_log_launch, .on_buffer_destroyed = forget_buffer};

/* The end of streams and contexts. */

#include "cuda/hooks/hooks.h"

uint64_t on_stream_destroy(struct call *call) {
    EACH_CHECK(on_stream_destroy) check->on_stream_destroy(ARG(handle, 0));
    return FORWARD(0);
}

static void context_ending(handle context, int device) {
    EACH_CHECK(before_context_end) check->before_context_end(context, device);
}

static void context_ended(handle context, int device) {
    EACH_CHECK(after_context_end) check->after_context_end(context, device);
    forget_function_handles();
}

uint64_t on_context_end(struct call *call) {
    context_ending(ARG(handle, 0), -1);
    int result = FORWARD(0);
    if (!result) context_ended(ARG(handle, 0), -1);
    return result;
}

uint64_t on_primary_context_end(struct call *call) {
    if (strstr(call->binding->name, "Reset")) context_ending(NULL, ARG(int, 0));
    int device = ARG(int, 0), result = FORWARD(0), still_active = true;
    unsigned flags;
    driver()->cuDevicePrimaryCtxGetState(device, &flags, &still_active);
    if (result || still_active) return result;
    context_ended(NULL, device);
    recorder_lock();
    record_device_reset(API_CUDA, device);
    recorder_unlock();
    return result;
}

/* Waits, user events, and the release of queues and contexts. */
#include "opencl/hooks/hooks.h"

uint64_t ocl_on_wait(struct call *call) {
    int result = FORWARD(0).result;
    if (!result) ocl_sweep(true);
    return result;
}

/* Our events must not keep the program's queues and contexts alive. This may be a callback, which must not wait. */
uint64_t ocl_on_release_queue(struct call *call) {
    ocl_sweep(false);
    return forward(call);
}

uint64_t ocl_on_release_context(struct call *call) {
    ocl_sweep(false);
    EACH_CHECK(on_context_release) check->on_context_release(ARG(handle, 0));
    return forward(call);
}

uint64_t ocl_on_create_user_event(struct call *call) {
    uint64_t event = FORWARD(0).returned;
    if (event) ocl_open_user_events++;
    return event;
}

uint64_t ocl_on_set_user_event(struct call *call) {
    if (ARG(int, 1) < 0) ocl_failed_on_purpose = true;
    int result = FORWARD(0).result;
    if (!result) ocl_open_user_events--;
    return result;
}

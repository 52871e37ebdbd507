/* A launch's way through the checks. */
#include "opencl/checks/check.h"

const struct check *ocl_checks[MOST_CHECKS + 1];

void ocl_continue_launch(struct launch_context *context) {
    for (const struct check *check; (check = *context->next++);)
        if (check->around_launch) return check->around_launch(context);
    struct call *call = context->call;
    handle *programs = ARG(handle *, context->event_at);
    call->words[context->event_at] = (uintptr_t)&context->event;
    if ((context->request->launch.result = forward(call))) context->event = NULL;
    call->words[context->event_at] = (uintptr_t)programs;
    if (context->event && programs) cl.RetainEvent(*programs = context->event);
}

/* A launch that cannot be followed skips the later checks, since nothing would release its event. */
static void keep_pending(struct launch_context *context) {
    struct ocl_pending *pending = ocl_add_pending(context->request);
    if (!pending) return (void)(context->request->launch.result = forward(context->call));
    ocl_continue_launch(context);
    ocl_launched(pending, context->event, context->follow_up);
}

const struct check ocl_pending_check = {.around_launch = keep_pending};

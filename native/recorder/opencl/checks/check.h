/* What a check on OpenCL is, and what it may call. hooks/hooks.c lists the checks. Callbacks run unlocked. */
#pragma once

#include "base/map.h"
#include "base/settings.h"
#include "intercept/checks.h"
#include "opencl/state/calls.h"
#include "opencl/state/pending.h"
#include "record/capture.h"

/* A launch on its way to the driver. */
struct launch_context {
    struct call *call;
    struct ocl_request *request;
    int event_at; /* the argument that receives its event */
    bool is_stale; /* one of its buffers has been destroyed, and must not be touched */
    bool exceeds; /* it asks for more local memory than the device has */
    const struct check *const *next;
    handle event; /* ours, once the driver has taken it */
    struct ocl_follow_up follow_up;
};

/* Every member is optional. */
struct check {
    /* Asked once, at start-up. No other member of a disabled check is called. */
    bool (*enabled)(void);
    /* May wrap() the handler of a function that hooks/hooks.c lists. */
    void (*choose)(struct binding *binding);
    /* Must call ocl_continue_launch once. What it queues before and after that goes on either side of the launch. */
    void (*around_launch)(struct launch_context *context);

    /* These two may create a buffer in the program's place. They give NULL and false to leave it to the driver. */
    handle (*create_buffer)(struct ocl_buffer *buffer, const void *contents, bool has_properties);
    bool (*create_sub_buffer)(struct call *call, const struct ocl_buffer *buffer, handle *memory);
    /* The driver has created a buffer as the program asked. */
    void (*on_plain_buffer)(const struct ocl_buffer *buffer, handle memory);
    /* Called locked, from the driver's own callback. */
    void (*on_buffer_destroyed)(struct ocl_buffer *buffer);
    /* A copy, a fill or a mapping that writes this buffer has been queued. */
    void (*on_write)(handle queue, const struct ocl_buffer *buffer);
    /* The host reads these bytes of a buffer. */
    void (*on_read_back)(handle memory, uint64_t offset, uint64_t size);
    /* May change a clEnqueueCopyBufferRect's arguments. `origins` lasts for the call. */
    void (*before_rectangle_copy)(struct call *call, size_t origins[2][3]);
    void (*on_context_release)(handle context);

    /* In the handler of SIGSEGV: true if the address is the check's own, and the access may now go ahead. */
    bool (*on_page_fault)(struct opencl_stop *stop, bool *is_first_touch);
};

#define CHECKS ocl_checks
extern const struct check *ocl_checks[MOST_CHECKS + 1];
extern const struct check ocl_hang_check, ocl_inspect_check, ocl_pending_check, ocl_crash_check, ocl_trace_check,
    ocl_guard_check, ocl_races_check;

/* Passes a launch to the next check, or after the last to the driver, and so sets its `launch.result`. */
void ocl_continue_launch(struct launch_context *context);

/* Fills new buffers in a run that captures. Like 0xFF it is NaN as a float, but no program writes it by chance. */
#define UNWRITTEN_WORD 0xFFF9C3D7u
static inline bool ocl_marks_unwritten(void) { return capture_mode != CAPTURE_OFF && capture_mode != CAPTURE_SERIAL; }

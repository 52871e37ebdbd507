/* What a check on CUDA is, and what it may call. hooks/hooks.c lists the checks. Everything here runs unlocked. */
#pragma once

#include "base/settings.h"
#include "cuda/state/devices.h"
#include "cuda/state/kernels.h"
#include "intercept/checks.h"

/* A launch of a kernel or of a graph, on its way to the driver. */
struct launch_context {
    struct call *call;
    struct launch *launch; /* it has no number while its stream is being captured */
    const struct request *request; /* NULL for a graph */
    handle stream;
    const struct check *const *next;
};

/* Every member is optional. A context is named by its handle, or a primary one by NULL and its device. */
struct check {
    /* Asked once, at start-up. No other member of a disabled check is called. */
    bool (*enabled)(void);
    /* May wrap() the handler of a driver function, whose name has lost its _v2 or _ptsz. */
    void (*choose)(struct binding *binding);

    /* Must call continue_launch once. What it queues before and after that goes on either side of the launch. */
    void (*around_launch)(struct launch_context *context);
    /* Our Python hooks are about to launch a kernel, which is not recorded or checked. */
    void (*before_own_launch)(void);
    /* The driver has taken a launch, and not into a graph. */
    void (*on_queued)(const struct launch *launch, handle stream);

    /* Around every call that goes through FORWARD. */
    void (*before_call)(const struct call *call);
    void (*after_call)(const struct call *call, int result);
    /* Before a wait for one stream. */
    void (*before_wait)(handle stream);
    /* After any wait that succeeded. Returns a kernel fault that the wait missed, or CUDA_OK. */
    int (*after_wait)(bool of_context);

    /* PyTorch's allocator has handed out a block of `change` bytes, or if that is negative taken one back. */
    void (*on_tensor)(device_pointer address, int64_t change);
    void (*on_unmap)(device_pointer address, uint64_t size);
    void (*on_stream_destroy)(handle stream);
    void (*before_context_end)(handle context, int device);
    void (*after_context_end)(handle context, int device);
    /* Whether the check added this node to a graph of the program's. */
    bool (*owns_node)(handle node);

    /* Writes what the device has found to the run folder, with no driver call: after each call, and before a dump. */
    void (*collect)(void);
    /* A call has returned a kernel fault. */
    void (*on_fault)(void);
    /* The driver has begun a dump, and no call may have failed yet. It runs on the driver's thread. */
    void (*on_dump)(void);
    /* We are about to abort the program, from another thread. */
    void (*before_abort)(void);
};

#define CHECKS cuda_checks
extern const struct check *cuda_checks[MOST_CHECKS + 1];
extern const struct check pytorch_check, races_check;
extern const struct check dump_check, numerics_check, trace_check, guard_check, hang_check, capture_check;

/* Makes the real call and records it if it failed. `failure` adds what the handler knows, and may be NULL. */
int forward_checked(struct call *call, const struct failed_call *failure);
#define FORWARD(...) forward_checked(call, &(struct failed_call){__VA_ARGS__})

/* Passes a launch to the next check, or after the last to the driver, and so sets `launch->result`. */
static inline void continue_launch(struct launch_context *context) {
    for (const struct check *check; (check = *context->next++);)
        if (check->around_launch) return check->around_launch(context);
    context->launch->result = forward_checked(context->call, NULL);
}

/* For a check that waits by itself: runs each `after_wait`. */
int fault_missed_by_wait(bool of_context);
bool is_node_of_a_check(handle node);
/* Whether a call has returned a kernel fault. */
bool has_seen_kernel_fault(void);
/* Saves the process's mappings, which tell a host pointer from a wild one. */
void keep_memory_map(void);

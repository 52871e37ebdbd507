/* `run --guard` on CUDA: what the rest of the recorder calls. Call everything here unlocked.
 *
 * Each buffer has a zone of a known byte on both sides. A kernel of ours checks the zones of a launch's buffers
 * just before and just after it, in its stream, and writes what it finds to host memory. A broken zone is never
 * repaired, so the launches that can be guilty are exactly those that found it whole before and broken after.
 */
#pragma once

#include "cuda/hooks/hooks.h"
#include "cuda/state/kernels.h"

/* The zones to check around one launch. */
struct checklist {
    struct context *context; /* NULL if there are none */
    struct stream_info *stream_info;
    handle stream;
    uint64_t capture;
    uint32_t count;
    uint32_t tags[1024];
    struct {
        uint32_t tag, length;
        device_pointer address;
    } freed; /* a freed tensor, which is compared with a copy of itself */
};

/* checks.c. A graph's launch has no request. */
void guard_before(struct checklist *list, struct launch *launch, const struct request *request, handle stream);
void guard_after(struct checklist *list, const struct launch *launch);

/* hooks.c: sets the binding's handler if it differs from the recorder's own, and says whether it did. */
bool choose_guarded(struct binding *binding);

/* batches.c: sends the checks and fills that were waiting for the next launch. */
void flush_guards(void);

/* breaks.c: copies what the device has found into the run folder. It makes no driver call. */
void collect_overruns(void);
bool guard_was_overwritten(void);

/* contexts.c. A primary context is named by its device alone. */
void guard_context_ending(handle context, int device);
void guard_context_ended(handle context, int device);

/* buffers.c: the buffer or tensor that holds this address, or ends at it. `freed_after_launch` is 0 for a live one. */
bool guarded_buffer_holding(device_pointer address, struct allocation *found);

/* nodes.c: whether a graph's node is one of our checks. */
bool is_guard_node(handle node);

/* pools.c: a pool's memory has gone back to the driver. */
void guard_unmapped(device_pointer address, uint64_t size);

/* pytorch.c: pads tensors from now on, if PyTorch is loaded. */
void guard_pytorch(void);

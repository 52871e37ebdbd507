/* --races on OpenCL: logs each command, its buffers, its wait list and its event. Call everything here unlocked. */
#pragma once

#include "opencl/checks/check.h"
#include "record/order.h"

/* commands.c */

/* A row for this queue, which may be NULL. */
struct order_row ocl_order_row(enum order_kind kind, handle queue);
void ocl_log_launch(struct launch_context *context);
handler *ocl_command_hook(const char *name);

/* probes.c: reads parts of a kernel's buffers on either side of it, to learn which it writes. */

struct ocl_probes;
/* `*ready` is an event that the kernel must wait for. */
struct ocl_probes *ocl_begin_probes(const struct ocl_request *request, uint64_t shape, handle *ready);
void ocl_end_probes(struct ocl_probes *probes, handle kernel_event);
void ocl_collect_probes(void);
/* A command that may write this buffer could run between a kernel and our second look at it. */
void ocl_spoil_probes(const struct ocl_buffer *buffer, handle ordered_queue);

/* sources.c: notices a change to the host memory of a write that does not block. */

void ocl_watch_source(uint64_t address, uint64_t size, handle event);
void ocl_unwatch_sources(uint64_t address, uint64_t size);
/* Logs each change, and forgets the writes that have finished. */
void ocl_check_sources(void);

/* targets.c: notices the host using the memory of a read or a map that does not block, before it has waited. */

struct ocl_target {
    uint64_t address, size;
    uint64_t mapping; /* a map's number, which is its block in the log; 0 for a read */
    handle queue, event; /* these and the root are only compared once the command has finished */
    const struct ocl_buffer *root;
    uint32_t thread;
    bool is_in_order;
    bool is_hosts; /* the buffer was made with CL_MEM_USE_HOST_PTR */
};
void ocl_watch_target(struct ocl_target target, struct site site);
void ocl_unwatch_buffer_locked(const struct ocl_buffer *buffer);
/* Wraps every call, to stop watching before one that could make the host's use of a target right. */
uint64_t ocl_guard_targets(struct call *call);

static inline bool ocl_has_ended(handle event) {
    int status = CL_COMPLETE;
    return !QUERY(cl.GetEventInfo, status, event, CL_EVENT_COMMAND_EXECUTION_STATUS) || status <= CL_COMPLETE;
}

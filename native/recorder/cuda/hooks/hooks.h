/* The handlers of the CUDA driver's functions, and what they share. Call everything here unlocked. */
#pragma once

#include "intercept/intercept.h"
#include "record/records.h"
#include "cuda/driver/driver.h"

/* A binding's variant. */
enum { PER_THREAD_DEFAULT = 1, SECOND_VERSION = 2, SETTLES_GUARDS = 4, READS_BACK = 8, WAITS = 16, WAITS_FOR_CONTEXT = 32 };

#define ARG(type, index) ((type)(uintptr_t)call->words[index])

typedef uint64_t handler(struct call *call);

/* failures.c */
handler on_other_call;
/* Makes the real call and records it if it failed. `failure` adds what the handler knows. */
int forward_checked(struct call *call, struct failed_call failure);
#define FORWARD(...) forward_checked(call, (struct failed_call){__VA_ARGS__})
/* Whether a kernel is known to have faulted, after which nothing more finishes. */
bool context_is_lost(void);
bool is_kernel_fault(int result);
void keep_memory_map(void);

/* devices.c */
handler on_context_end, on_primary_context_end;
/* The current context's device, or -1. */
int current_device(void);
void note_free_memory(int device);

/* launches.c */
handler on_launch, on_cooperative_launch, on_configured_launch;

/* graphs.c */
handler on_begin_capture, on_end_capture, on_instantiate, on_graph_update, on_graph_node_update, on_graph_destroy;
handler on_graph_launch;
bool capture_may_be_open(void);
bool is_capturing(handle stream);
void remember_captured(const struct launch *launch);

/* modules.c */
handler on_load, on_load_file, on_unload, on_get_function, on_get_kernel, on_convert_handle;

/* memory.c */
handler on_allocate, on_allocate_pitched, on_create_memory, on_map, on_open_shared, on_free, on_free_async, on_unmap;

/* waits.c */
handler on_stream_wait, on_stream_query, on_context_wait, on_copy_to_host, on_event_record, on_event_wait, on_event_destroy;
/* The stream that a call means, with the per-thread default made explicit. */
handle stream_of(const struct call *call, handle stream);
/* One number for each distinct stream. */
uint64_t stream_key(handle stream);
/* After the driver has taken a launch. */
void launch_accepted(const struct launch *launch, handle stream);

/* capture/: wraps the chosen handler if a capture was asked for; saves the running launch before an abort. */
void capture_choose(struct binding *binding);
void capture_aborting(void);

/* fence.c */
/* Before a context's first launch: loading a module later could wait for a running kernel. */
void load_fence(int device);
void note_launch_to_fence(const struct launch *launch, handle stream);
/* Saves a second wait, where the stream is known beforehand. */
void fence_before_wait(handle stream);
/* After a wait that succeeded. Returns the kernel fault that it missed, or CUDA_OK. */
int fence_after_wait(bool of_context);
void fence_stream_destroyed(handle stream);
/* A primary context is named by its device alone. */
void fence_context_ended(handle context, int device);

/* hang.c */
handler on_stream_destroy;
void watch_for_hang(const struct launch *launch, handle stream);
void stop_watching_for_hangs(void);

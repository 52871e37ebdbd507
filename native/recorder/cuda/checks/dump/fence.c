/* Makes a wait report the fault of a kernel whose warps have already exited.
 *
 * With dumps on, the driver notices such a fault only at the next launch, or half a second later, and until then
 * waits and copies succeed. So a wait for the device's latest launch also waits for an empty kernel behind it: the
 * fence. Only the latest launch is fenced, in its own stream, so a fence never waits for room that a later kernel
 * holds. */
#include <stdatomic.h>

#include "cuda/checks/dump/dumps.h"

enum { MOST_DEVICES = 64, SECONDS_AT_EXIT = 5, NON_BLOCKING = 1 };

static struct fence {
    handle _Atomic context, kernel;
    /* Of the latest launch: */
    _Atomic bool is_needed;
    handle _Atomic stream;
    _Atomic uint64_t stream_key;
    _Atomic uint32_t thread;
} fences[MOST_DEVICES];

static pid_t owner;

static bool send(struct fence *fence, handle stream) {
    fence->is_needed = false;
    return driver()->cuLaunchKernel(fence->kernel, 1, 1, 1, 1, 1, 1, 0, stream, NULL, NULL) == CUDA_OK;
}

/* In a stream of its own, since a program may exit with a kernel that never ends. */
static void *send_last(void *argument) {
    struct fence *fence = argument;
    handle stream;
    if (!driver()->cuCtxSetCurrent(fence->context) && !driver()->cuStreamCreate(&stream, NON_BLOCKING) &&
        send(fence, stream))
        driver()->cuStreamSynchronize(stream);
    return NULL;
}

/* Finds a fault that the program never waited for, and keeps the exit from cutting off a dump. */
static void fence_at_exit(void) {
    for (struct fence *fence = fences; getpid() == owner && fence < fences + MOST_DEVICES; fence++)
        if (fence->kernel && (dump_is_under_way() || (fence->is_needed && !context_is_lost())))
            finishes_within(SECONDS_AT_EXIT, send_last, fence);
}

/* Later than the runtime's own handler, so ours runs while the contexts still exist. */
static void register_for_exit(void) { owner = getpid(), atexit(fence_at_exit); }

/* Before a context's first launch: loading a module later could wait for a running kernel. */
static __attribute__((noinline)) void load_fence(int device) {
    static const char code[] =
        ".version 6.0\n.target sm_50\n.address_size 64\n.visible .entry firstfault_fence() { ret; }\n";
    handle current = NULL, none = NULL, module, kernel;
    if (driver()->cuCtxGetCurrent(&current) || !atomic_compare_exchange_strong(&fences[device].context, &none, current))
        return;
    if (!dumps_are_ours() || driver()->cuModuleLoadData(&module, code) ||
        driver()->cuModuleGetFunction(&kernel, module, "firstfault_fence"))
        return;
    fences[device].kernel = kernel;
    ONCE(register_for_exit);
}

static void load_then_launch(struct launch_context *context) {
    int device = context->launch->device;
    if (device >= 0 && device < MOST_DEVICES && !fences[device].context && !capture_may_be_open()) load_fence(device);
    continue_launch(context);
}

static void note_launch_to_fence(const struct launch *launch, handle stream) {
    if (launch->device < 0 || launch->device >= MOST_DEVICES) return;
    struct fence *fence = &fences[launch->device];
    atomic_store_explicit(&fence->stream, stream, memory_order_relaxed);
    atomic_store_explicit(&fence->stream_key, launch->stream, memory_order_relaxed);
    atomic_store_explicit(&fence->thread, launch->thread, memory_order_relaxed);
    atomic_store_explicit(&fence->is_needed, true, memory_order_release);
}

/* A profile must not show a kernel of ours, and a capture must not record one. */
static struct fence *needed_fence(void) {
    int device = owner && !profiler_is_attached() && !capture_may_be_open() ? current_device() : -1;
    handle current = NULL;
    if (device < 0 || device >= MOST_DEVICES || !fences[device].kernel || !fences[device].is_needed) return NULL;
    return !driver()->cuCtxGetCurrent(&current) && current == fences[device].context ? &fences[device] : NULL;
}

/* Saves a second wait, where the stream is known beforehand. */
static void fence_before_wait(handle stream) {
    struct fence *fence = needed_fence();
    if (fence && fence->stream_key == stream_key(stream)) send(fence, stream);
}

static int fence_after_wait(bool of_context) {
    struct fence *fence = needed_fence();
    /* Another thread's stream may be destroyed or captured at any moment. */
    bool is_own = fence && fence->thread == thread_id();
    if (!fence || !(is_own || of_context)) return CUDA_OK;
    handle stream = is_own ? fence->stream : NULL;
    if (driver()->cuStreamQuery(stream) == CUDA_NOT_READY) return CUDA_OK;
    send(fence, stream);
    int result = driver()->cuStreamSynchronize(stream);
    return is_kernel_fault(result) ? result : CUDA_OK;
}

static void fence_stream_destroyed(handle stream) {
    for (struct fence *fence = fences; owner && fence < fences + MOST_DEVICES; fence++)
        if (fence->stream == stream) {
            fence->stream = NULL;
            fence->stream_key = 0;
        }
}

static void fence_context_ended(handle context, int device) {
    for (int at = 0; at < MOST_DEVICES; at++)
        if (context ? fences[at].context == context : at == device) {
            fences[at].kernel = NULL;
            fences[at].is_needed = false;
            fences[at].context = NULL;
        }
}

const struct check dump_check = {
    .around_launch = load_then_launch,
    .on_queued = note_launch_to_fence,
    .before_wait = fence_before_wait,
    .after_wait = fence_after_wait,
    .on_stream_destroy = fence_stream_destroyed,
    .after_context_end = fence_context_ended,
    .on_fault = note_dump_ended,
};

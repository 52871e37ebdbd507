/* Sets the guard up in a CUDA context at its first use, and checks every zone a last time when it ends. */
#include <sys/mman.h>

#include "cuda/checks/dump/dumps.h"
#include "cuda/checks/guard/state.h"

enum { SECONDS_FOR_LAST_SWEEP = 10 };

static pthread_mutex_t creation = PTHREAD_MUTEX_INITIALIZER;

static void *zeroed(size_t size) {
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return memory == MAP_FAILED ? NULL : memory;
}

static bool prepare_device(struct context *context) {
    enum { MAPPED = 2, NON_BLOCKING = 1 };
    void *mapped = (void *)context->mapped;
    bool ready = false;
    OUTSIDE_CAPTURE ready = !driver()->cuMemHostRegister_v2(mapped, sizeof *context->mapped, MAPPED) &&
                            !driver()->cuMemHostGetDevicePointer_v2(&context->mapped_on_device, mapped, 0) &&
                            !driver()->cuStreamCreate(&context->own_stream, NON_BLOCKING) && load_kernels(context);
    return ready;
}

static void *sweep(void *argument) {
    struct context *context = argument;
    driver()->cuCtxSetCurrent(context->handle);
    flush_guards();
    if (driver()->cuCtxSynchronize()) return NULL;
    pthread_mutex_lock(&context->mutex);
    use_stream(context, context->own_stream, NULL);
    const struct index *indexes[] = {&context->driver_buffers, &context->pooled_buffers};
    for (size_t i = 0; i < COUNT(indexes); i++)
        for (size_t at = 0; at < indexes[i]->count; at++) add_sweep(context, indexes[i]->entries[at].buffer);
    send_batch(context);
    unlock_context(context);
    driver()->cuStreamSynchronize(context->own_stream);
    return NULL;
}

static void sweep_in_time(struct context *context) {
    if (!context->handle || !context->usable || context_is_lost()) return;
    if (!finishes_within(SECONDS_FOR_LAST_SWEEP, sweep, context))
        report_unwatched("the guards of launches that were still running when the program ended");
    collect_overruns();
}

static void sweep_at_exit(void) {
    for (size_t i = 0; context_number(i); i++) sweep_in_time(context_number(i));
    if (context_number(0)) keep_memory_map();
}

static bool is_primary(handle context, int device) {
    unsigned flags;
    int active = false;
    handle primary = NULL;
    driver()->cuDevicePrimaryCtxGetState(device, &flags, &active);
    if (active && !driver()->cuDevicePrimaryCtxRetain(&primary, device)) driver()->cuDevicePrimaryCtxRelease_v2(device);
    return primary == context;
}

static struct context *create(handle current) {
    size_t number = 0;
    while (context_number(number)) number++;
    struct context *context = number < MOST_CONTEXTS ? calloc(1, sizeof *context) : NULL;
    if (!context || !(context->mapped = zeroed(sizeof *context->mapped)) ||
        !(context->buffers = zeroed(MOST_BUFFERS * sizeof *context->buffers))) {
        report_unwatched("guards in some CUDA contexts, for lack of room");
        free(context);
        return NULL;
    }
    context->handle = current;
    context->device = current_device();
    context->is_primary = is_primary(current, context->device);
    context->usable = guard_enabled() && prepare_device(context);
    if (guard_enabled()) note_context_guarded(context);
    /* Later than the runtime's own handler, so it runs while the context still exists. */
    if (!number) atexit(sweep_at_exit), pthread_atfork(NULL, NULL, forget_contexts);
    return add_context(number, context);
}

struct context *lock_current_context(void) {
    handle current = NULL;
    if (driver()->cuCtxGetCurrent(&current) || !current) return NULL;
    struct context *context = find_context(current);
    if (!context) {
        pthread_mutex_lock(&creation);
        if (!(context = find_context(current))) context = create(current);
        pthread_mutex_unlock(&creation);
    }
    if (context) pthread_mutex_lock(&context->mutex);
    return context;
}

static bool is_named(const struct context *context, handle named, int device) {
    return named ? context->handle == named : context->device == device && context->is_primary;
}

void guard_context_ending(handle named, int device) {
    for (size_t i = 0; context_number(i); i++)
        if (is_named(context_number(i), named, device)) sweep_in_time(context_number(i));
}

/* Its handle may come back, as a context with nothing in it. */
void guard_context_ended(handle named, int device) {
    for (size_t i = 0; context_number(i); i++) {
        struct context *context = context_number(i);
        pthread_mutex_lock(&context->mutex);
        if (is_named(context, named, device)) context->handle = NULL;
        unlock_context(context);
    }
}

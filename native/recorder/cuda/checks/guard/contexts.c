/* The guard's state for each CUDA context, and the last sweep when one ends. */
#include <stdlib.h>
#include <sys/mman.h>

#include "cuda/checks/dump/dumps.h"
#include "cuda/checks/guard/state.h"
#include "base/settings.h"

enum { SECONDS_FOR_LAST_SWEEP = 10 };

/* Never freed, so that collect_overruns needs no context's mutex. */
static struct context *_Atomic contexts[MOST_CONTEXTS];
static pthread_mutex_t creation = PTHREAD_MUTEX_INITIALIZER;

struct context *context_number(size_t number) { return number < MOST_CONTEXTS ? contexts[number] : NULL; }

void unlock_context(struct context *context) {
    if (context) pthread_mutex_unlock(&context->mutex);
}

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
    for (size_t i = 0; context_number(i); i++) sweep_in_time(contexts[i]);
    if (contexts[0]) keep_memory_map();
}

static void forget_in_child(void) {
    for (size_t i = 0; i < MOST_CONTEXTS; i++) contexts[i] = NULL;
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
    if (!number) atexit(sweep_at_exit), pthread_atfork(NULL, NULL, forget_in_child);
    return contexts[number] = context;
}

static struct context *find(handle current) {
    for (size_t i = 0; context_number(i); i++)
        if (contexts[i]->handle == current) return contexts[i];
    return NULL;
}

struct context *lock_known_context(void) {
    handle current = NULL;
    struct context *context = driver()->cuCtxGetCurrent(&current) || !current ? NULL : find(current);
    if (context) pthread_mutex_lock(&context->mutex);
    return context;
}

struct context *lock_current_context(void) {
    handle current = NULL;
    if (driver()->cuCtxGetCurrent(&current) || !current) return NULL;
    struct context *context = find(current);
    if (!context) {
        pthread_mutex_lock(&creation);
        if (!(context = find(current))) context = create(current);
        pthread_mutex_unlock(&creation);
    }
    if (context) pthread_mutex_lock(&context->mutex);
    return context;
}

/* The current context goes first, as another's mutex may be held through a launch that waits for this thread. */
struct context *lock_context_holding(device_pointer address) {
    handle current = NULL;
    if (!contexts[0]) return NULL;
    if (contexts[1]) driver()->cuCtxGetCurrent(&current);
    for (int others = 0; others < 2; others++)
        for (size_t i = 0; context_number(i); i++) {
            struct context *context = contexts[i];
            if (!context->handle || (context->handle != current) != others) continue;
            pthread_mutex_lock(&context->mutex);
            if (buffer_at(context, address)) return context;
            unlock_context(context);
        }
    return NULL;
}

static bool is_named(const struct context *context, handle named, int device) {
    return named ? context->handle == named : context->device == device && context->is_primary;
}

void guard_context_ending(handle named, int device) {
    for (size_t i = 0; context_number(i); i++)
        if (is_named(contexts[i], named, device)) sweep_in_time(contexts[i]);
}

/* Its handle may come back, as a context with nothing in it. */
void guard_context_ended(handle named, int device) {
    for (size_t i = 0; context_number(i); i++) {
        struct context *context = contexts[i];
        pthread_mutex_lock(&context->mutex);
        if (is_named(context, named, device)) context->handle = NULL;
        unlock_context(context);
    }
}

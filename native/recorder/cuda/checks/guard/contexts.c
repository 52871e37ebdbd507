/* The guard's state for each CUDA context, and how to find and lock it. */
#include "cuda/checks/guard/state.h"

/* Never freed, so that collect_overruns needs no context's mutex. */
static struct context *_Atomic contexts[MOST_CONTEXTS];

struct context *context_number(size_t number) { return number < MOST_CONTEXTS ? contexts[number] : NULL; }

void unlock_context(struct context *context) {
    if (context) pthread_mutex_unlock(&context->mutex);
}

struct context *add_context(size_t number, struct context *context) { return contexts[number] = context; }

void forget_contexts(void) {
    for (size_t i = 0; i < MOST_CONTEXTS; i++) contexts[i] = NULL;
}

struct context *find_context(handle current) {
    for (size_t i = 0; context_number(i); i++)
        if (contexts[i]->handle == current) return contexts[i];
    return NULL;
}

struct context *lock_known_context(void) {
    handle current = NULL;
    struct context *context = driver()->cuCtxGetCurrent(&current) || !current ? NULL : find_context(current);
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

bool guarded_buffer_holding(device_pointer address, struct allocation *found) {
    struct context *context = lock_context_holding(address);
    const struct buffer *buffer = context ? buffer_at(context, address) : NULL;
    bool holds = buffer && !buffer->is_segment && !buffer->capture && address <= buffer->address + buffer->size;
    if (holds) {
        *found = (struct allocation){buffer->address, buffer->size, .after_launch = buffer->after_launch,
                                     .api = API_CUDA, .device = context->device};
        found->freed_after_launch = buffer->freed ? buffer->freed_after_launch + 1 : 0;
        SET_SITE(found, buffer->site);
    }
    unlock_context(context);
    return holds;
}

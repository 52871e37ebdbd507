#include "intercept/intercept.h"

static struct binding bindings[1024];
static size_t binding_count;
static THREAD_LOCAL bool forwarding;

#define WORD_OF_CALL(i) call->words[i]

uint64_t forward(const struct call *call) {
    bool was_forwarding = forwarding;
    forwarding = true;
    uint64_t result = call->binding->real(WORDS(WORD_OF_CALL));
    forwarding = was_forwarding;
    return result;
}

void wrap(struct binding *binding, handler *wrapper) {
    if (binding->wraps == COUNT(binding->wrapped)) return report_unwatched("some calls, as too many checks hook them");
    binding->wrapped[binding->wraps++] = binding->handler;
    binding->handler = wrapper;
}

uint64_t call_wrapped(struct call *call) {
    handler *next = call->binding->wrapped[call->binding->wraps - ++call->depth];
    uint64_t result = next ? next(call) : forward(call);
    call->depth--;
    return result;
}

/* Another preloaded wrapper can bring one call through us twice; only the outer one is handled. */
static __attribute__((noinline)) uint64_t handle(struct call *call) {
    const struct binding *binding = call->binding;
    return binding->handler && !forwarding && recorder_start() ? binding->handler(call) : forward(call);
}

/* One small function for each binding, which differs from the others only in which binding it names. */
#define THUNK(a, b, c)                                                    \
    static uint64_t thunk_##a##b##c(WORDS(WORD_PARAMETER)) {              \
        struct call call = {&bindings[0x##a##b##c], {WORDS(WORD_NAME)}, 0}; \
        return handle(&call);                                             \
    }
#define THUNK_ENTRY(a, b, c) thunk_##a##b##c,
#define TIMES_16(each, a, b) \
    each(a, b, 0) each(a, b, 1) each(a, b, 2) each(a, b, 3) each(a, b, 4) each(a, b, 5) each(a, b, 6) each(a, b, 7) \
    each(a, b, 8) each(a, b, 9) each(a, b, A) each(a, b, B) each(a, b, C) each(a, b, D) each(a, b, E) each(a, b, F)
#define TIMES_256(each, a) \
    TIMES_16(each, a, 0) TIMES_16(each, a, 1) TIMES_16(each, a, 2) TIMES_16(each, a, 3) \
    TIMES_16(each, a, 4) TIMES_16(each, a, 5) TIMES_16(each, a, 6) TIMES_16(each, a, 7) \
    TIMES_16(each, a, 8) TIMES_16(each, a, 9) TIMES_16(each, a, A) TIMES_16(each, a, B) \
    TIMES_16(each, a, C) TIMES_16(each, a, D) TIMES_16(each, a, E) TIMES_16(each, a, F)
#define TIMES_1024(each) TIMES_256(each, 0) TIMES_256(each, 1) TIMES_256(each, 2) TIMES_256(each, 3)

TIMES_1024(THUNK)
static void *const thunks[COUNT(bindings)] = {TIMES_1024(THUNK_ENTRY)};

static bool serves(size_t at, const struct binding *binding) {
    return thunks[at] == (void *)binding->real ||
           (bindings[at].real == binding->real && bindings[at].handler == binding->handler);
}

void *substitute(const struct binding *binding) {
    if (!binding->handler) return binding->real;
    recorder_lock();
    size_t at = 0;
    while (at < binding_count && !serves(at, binding)) at++;
    if (at == binding_count && at < COUNT(bindings)) bindings[binding_count++] = *binding;
    recorder_unlock();
    if (at < COUNT(bindings)) return thunks[at];
    report_unwatched("some driver calls, as the program looked up more than 1,024 different ones");
    return binding->real;
}

uint64_t call_exported(const struct interface *interface, const char *name, struct binding *binding,
                       struct call *call) {
    if (!__atomic_load_n(&binding->real, __ATOMIC_ACQUIRE)) {
        struct binding found = {.real = find_real(name)};
        if (!found.real) return interface->result_when_absent;
        snprintf(found.name, sizeof found.name, "%s", name);
        interface->choose(&found);
        size_t rest = offsetof(struct binding, handler);
        memcpy((char *)binding + rest, (char *)&found + rest, sizeof found - rest);
        __atomic_store_n(&binding->real, found.real, __ATOMIC_RELEASE);
    }
    call->binding = binding;
    return handle(call);
}

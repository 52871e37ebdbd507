/* Calls that would show that a guarded buffer is not at the start of its allocation. */

#include "cuda/checks/guard/state.h"

enum { HANDLE_BYTES = 64, RANGE_START = 11, RANGE_SIZE = 12 };

static bool guarded_range(device_pointer inside, device_pointer *start, size_t *size) {
    struct context *context = lock_context_holding(inside);
    const struct buffer *buffer = context ? buffer_in(&context->driver_buffers, inside) : NULL;
    if (buffer && start) *start = buffer->address;
    if (buffer && size) *size = buffer->size;
    unlock_context(context);
    return buffer;
}

uint64_t on_address_range(struct call *call) {
    int result = FORWARD(0);
    if (!result) guarded_range(call->words[2], ARG(device_pointer *, 0), ARG(size_t *, 1));
    return result;
}

static void correct_attribute(device_pointer address, int attribute, void *value) {
    if (attribute == RANGE_START) guarded_range(address, value, NULL);
    if (attribute == RANGE_SIZE) guarded_range(address, NULL, value);
}

uint64_t on_pointer_attribute(struct call *call) {
    int result = FORWARD(0);
    if (!result) correct_attribute(call->words[2], ARG(int, 1), ARG(void *, 0));
    return result;
}

uint64_t on_pointer_attributes(struct call *call) {
    int result = FORWARD(0);
    for (uint32_t i = 0; !result && i < ARG(uint32_t, 0); i++)
        correct_attribute(call->words[3], ARG(int *, 1)[i], ARG(void **, 2)[i]);
    return result;
}

/* A handle stands for the whole allocation. A guarded buffer's is disguised, so that a process with guards knows to
 * skip the front zone, and one without fails to open it and doesn't read the wrong bytes. */
static void disguise(uint8_t *shared) {
    for (int i = 0; i < HANDLE_BYTES; i++) shared[i] ^= PATTERN;
}

static bool is_disguised(const uint8_t *shared) {
    int zeros = 0, patterns = 0;
    for (int i = 0; i < HANDLE_BYTES; i++) zeros += !shared[i], patterns += shared[i] == PATTERN;
    return patterns > zeros; /* a real one is largely zeros */
}

uint64_t on_export(struct call *call) {
    int result = FORWARD(0);
    if (!result && guarded_range(call->words[1], NULL, NULL)) {
        disguise(ARG(uint8_t *, 0));
        report_unwatched("writes by other processes to shared buffers, which only a process under --guard can open");
    }
    return result;
}

uint64_t on_import(struct call *call) {
#ifdef __x86_64__
    uint8_t *shared = (uint8_t *)&call->words[6]; /* a large structure is passed on the stack */
#else
    uint8_t *shared = ARG(uint8_t *, 1); /* or as a pointer to the callee's own copy */
#endif
    if (!is_disguised(shared)) return call_wrapped(call);
    disguise(shared);
    int result = FORWARD(0);
    device_pointer *address = ARG(device_pointer *, 0), base;
    size_t size = 0;
    if (result) return result;
    driver()->cuMemGetAddressRange_v2(&base, &size, *address);
    size = size > 2 * DRIVER_ZONE ? size - 2 * DRIVER_ZONE : 1;
    *address += DRIVER_ZONE;
    struct context *context = lock_current_context();
    if (context) add_buffer(context, IMPORTED, *address, size, size);
    unlock_context(context);
    record_allocation(API_CUDA, current_device(), call->binding->name, *address, size);
    return result;
}

uint64_t on_close_import(struct call *call) {
    device_pointer address = call->words[0], base;
    size_t size;
    struct context *context = lock_context_holding(address);
    struct buffer *buffer = context ? buffer_in(&context->driver_buffers, address) : NULL;
    if (!buffer || buffer->kind != IMPORTED) return unlock_context(context), call_wrapped(call);
    call->words[0] -= DRIVER_ZONE;
    int result = forward(call);
    /* A handle that was opened twice stays until it has been closed twice. */
    if (driver()->cuMemGetAddressRange_v2(&base, &size, address)) remove_buffer(context, buffer), record_free(address);
    unlock_context(context);
    return result;
}

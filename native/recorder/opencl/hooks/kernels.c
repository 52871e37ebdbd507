/* Creating kernels and setting their arguments. */

#include "opencl/hooks/hooks.h"

uint64_t ocl_on_create_kernel(struct call *call) {
    uint64_t created = FORWARD(.subject = ARG(const char *, 1)).returned;
    ocl_add_kernel((handle)created);
    return created;
}

uint64_t ocl_on_create_kernels(struct call *call) {
    uint32_t count = 0;
    if (!call->words[3]) call->words[3] = (uintptr_t)&count;
    int result = FORWARD(0).result;
    for (uint32_t i = 0; !result && call->words[2] && i < *ARG(uint32_t *, 3); i++) ocl_add_kernel(ARG(handle *, 2)[i]);
    return result;
}

uint64_t ocl_on_clone_kernel(struct call *call) {
    uint64_t created = FORWARD(0).returned;
    struct ocl_kernel *clone = ocl_add_kernel((handle)created), *original = clone ? ocl_kernel(ARG(handle, 0)) : NULL;
    for (uint32_t index = 0; original && index < clone->count; index++) {
        const struct ocl_argument *from = &original->arguments[index];
        recorder_lock();
        if (from->buffer) from->buffer->holders++;
        recorder_unlock();
        ocl_set_argument(clone, index, from->kind, from->size, from->value, from->buffer);
    }
    return created;
}

uint64_t ocl_on_retain_kernel(struct call *call) { return ocl_count_references(ARG(handle, 0), 1), forward(call); }
uint64_t ocl_on_release_kernel(struct call *call) { return ocl_count_references(ARG(handle, 0), -1), forward(call); }

/* The kernel, if the driver took the argument. */
static struct ocl_kernel *forward_argument(struct call *call, int *result) {
    struct ocl_kernel *kernel = ocl_kernel(ARG(handle, 0));
    if (!(*result = forward(call))) return kernel && ARG(uint32_t, 1) < kernel->count ? kernel : NULL;
    char detail[64];
    snprintf(detail, sizeof detail, "%u %zu", ARG(uint32_t, 1), ARG(size_t, 2));
    ocl_note_result(call, *result, (struct failed_call){.subject = kernel ? kernel->name : NULL, .detail = detail});
    return NULL;
}

uint64_t ocl_on_set_argument(struct call *call) {
    int result;
    struct ocl_kernel *kernel = forward_argument(call, &result);
    if (!kernel) return result;
    uint32_t index = ARG(uint32_t, 1), space = kernel->arguments[index].address_space;
    size_t size = ARG(size_t, 2);
    const void *value = ARG(const void *, 3);
    bool is_pointer = space == CL_ADDRESS_GLOBAL || space == CL_ADDRESS_CONSTANT;
    handle memory = NULL;
    if (value && size == sizeof memory && (is_pointer || !space)) memcpy(&memory, value, size);
    struct ocl_buffer *buffer = memory ? ocl_hold_buffer(memory) : NULL;
    enum ocl_argument_kind kind = buffer       ? (buffer->is_plain ? BUFFER : OTHER_OBJECT)
                                  : is_pointer ? (memory ? OTHER_OBJECT : NULL_POINTER)
                                  : value      ? VALUE
                                               : LOCAL;
    ocl_set_argument(kernel, index, kind, size, value, buffer);
    return result;
}

uint64_t ocl_on_set_shared_argument(struct call *call) {
    int result;
    struct ocl_kernel *kernel = forward_argument(call, &result);
    if (kernel)
        ocl_set_argument(kernel, ARG(uint32_t, 1), call->words[2] ? SHARED_POINTER : NULL_POINTER, 8, &call->words[2],
                         NULL);
    return result;
}

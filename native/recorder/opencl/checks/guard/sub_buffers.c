/* A padded buffer is a sub-buffer, and there are two things that those cannot do. Both go to the larger buffer. */
#include "opencl/checks/guard/zones.h"

/* A sub-buffer has its parent's access unless it narrows it. False if it would widen it. */
static bool inherit(uint64_t *flags, uint64_t parents, uint64_t kind, uint64_t narrowest) {
    uint64_t own = *flags & kind, inherited = parents & kind;
    if (!own) *flags |= inherited;
    return !own || own == inherited || own == narrowest || !inherited || inherited == CL_MEM_READ_WRITE;
}

/* OpenCL has no sub-buffers of sub-buffers. */
handle ocl_create_within_padded(struct call *call, const struct ocl_buffer *buffer) {
    const struct ocl_buffer *root = buffer->root;
    uint64_t flags = buffer->flags;
    if (buffer->origin > root->size || buffer->size > root->size - buffer->origin ||
        !inherit(&flags, root->flags, DEVICE_ACCESS, 0) ||
        !inherit(&flags, root->flags, HOST_ACCESS, CL_MEM_HOST_NO_ACCESS)) {
        ocl_store_result(call, CL_INVALID_VALUE);
        ocl_note_result(call, CL_INVALID_VALUE, (struct failed_call){0});
        return NULL;
    }
    const size_t region[] = {root->padding->zone + buffer->origin, buffer->size};
    call->words[0] = (uintptr_t)root->padding->memory, call->words[1] = flags, call->words[3] = (uintptr_t)region;
    handle memory = (handle)FORWARD(0).returned;
    if (memory) cl.RetainMemObject(root->memory); /* as a real parent would be */
    return memory;
}

/* PoCL 3 crashes on a rectangular copy between sub-buffers. A copy that is out of range is left for the driver to
 * refuse. */
void ocl_redirect_rectangle(struct call *call, size_t origins[2][3]) {
    const size_t *region = ARG(const size_t *, 5);
    if (!region || call->words[1] == call->words[2]) return;
    for (int side = 0; side < 2; side++) {
        const size_t *origin = ARG(const size_t *, 3 + side);
        struct ocl_buffer *buffer = origin ? ocl_hold_buffer(ARG(handle, 1 + side)) : NULL;
        const struct ocl_padding *padding = buffer ? buffer->padding : NULL;
        if (padding) {
            size_t row = call->words[6 + 2 * side] ?: region[0], slice = call->words[7 + 2 * side] ?: row * region[1];
            size_t end =
                (origin[2] + region[2] - 1) * slice + (origin[1] + region[1] - 1) * row + origin[0] + region[0];
            memcpy(origins[side], origin, sizeof origins[side]);
            origins[side][0] += padding->zone;
            if (end <= buffer->size)
                call->words[1 + side] = (uintptr_t)padding->memory, call->words[3 + side] = (uintptr_t)origins[side];
        }
        ocl_drop_buffer(buffer);
    }
}

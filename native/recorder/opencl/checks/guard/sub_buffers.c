/* Hides how a guarded buffer was made. A padded one is a sub-buffer: what those cannot do goes to the larger buffer. */
#include "opencl/checks/guard/zones.h"

/* A sub-buffer has its parent's access unless it narrows it. False if it would widen it. */
static bool inherit(uint64_t *flags, uint64_t parents, uint64_t kind, uint64_t narrowest) {
    uint64_t own = *flags & kind, inherited = parents & kind;
    if (!own) *flags |= inherited;
    return !own || own == inherited || own == narrowest || !inherited || inherited == CL_MEM_READ_WRITE;
}

/* OpenCL has no sub-buffers of sub-buffers. */
bool ocl_create_within_padded(struct call *call, const struct ocl_buffer *buffer, handle *memory) {
    const struct ocl_buffer *root = buffer->root;
    if (!root->padding) return false;
    uint64_t flags = buffer->flags;
    if (buffer->origin > root->size || buffer->size > root->size - buffer->origin ||
        !inherit(&flags, root->flags, DEVICE_ACCESS, 0) ||
        !inherit(&flags, root->flags, HOST_ACCESS, CL_MEM_HOST_NO_ACCESS)) {
        ocl_store_result(call, CL_INVALID_VALUE);
        ocl_note_result(call, CL_INVALID_VALUE, (struct failed_call){0});
        return true;
    }
    const size_t region[] = {root->padding->zone + buffer->origin, buffer->size};
    call->words[0] = (uintptr_t)root->padding->memory, call->words[1] = flags, call->words[3] = (uintptr_t)region;
    *memory = (handle)FORWARD(0).returned;
    if (*memory) cl.RetainMemObject(root->memory); /* as a real parent would be */
    return true;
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

/* Drivers differ in when they spell out the default access, so we ask about a buffer that is made as this one was meant
 * to be. */
static uint64_t flags_as_shown(const struct ocl_buffer *buffer) {
    uint64_t flags = buffer->flags, contents = 0;
    handle model = flags & DEVICE_ACCESS ? NULL
                                         : cl.CreateBuffer(buffer->context, flags, 1,
                                                           flags & CL_MEM_COPY_HOST_PTR ? &contents : NULL, NULL);
    if (model) (void)QUERY(cl.GetMemObjectInfo, flags, model, CL_MEM_FLAGS), cl.ReleaseMemObject(model);
    return flags;
}

uint64_t ocl_on_buffer_info(struct call *call) {
    struct ocl_buffer *buffer = ocl_hold_buffer(ARG(handle, 0));
    if (!buffer) return forward(call);
    const struct ocl_buffer *root = buffer->root;
    uint32_t key = root->pages || root->padding ? ARG(uint32_t, 1) : 0;
    uint64_t value = 0;
    bool is_hidden = true;
    if (key == CL_MEM_FLAGS && buffer == root) value = flags_as_shown(root);
    else if (key == CL_MEM_FLAGS && QUERY(cl.GetMemObjectInfo, value, buffer->memory, key))
        value = (value & ~HOST_POINTER_USE) | (root->flags & HOST_POINTER_USE);
    else if (key == CL_MEM_OFFSET) value = buffer->origin;
    else if (key == CL_MEM_ASSOCIATED_MEMOBJECT) value = buffer == root ? 0 : (uintptr_t)root->memory;
    else is_hidden = key == CL_MEM_HOST_PTR;
    ocl_drop_buffer(buffer);
    return is_hidden ? (uint64_t)ocl_answer_info(call, 2, &value, sizeof value) : forward(call);
}

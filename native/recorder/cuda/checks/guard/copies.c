/* Copies and memsets. The driver refuses one that leaves its allocation, but would now let it run into a zone. */

#include "cuda/checks/guard/state.h"

enum { NONE = -1 };

/* Which word holds what. A copy whose size is not given here is only kept behind our fills. */
/* clang-format off */
static const struct form {
    const char *name;
    int to, from, count, element, stream;
} forms[] = {
    {"cuMemcpy", 0, 1, 2, 1, NONE},              {"cuMemcpyAsync", 0, 1, 2, 1, 3},
    {"cuMemcpyHtoD", 0, NONE, 2, 1, NONE},       {"cuMemcpyHtoDAsync", 0, NONE, 2, 1, 3},
    {"cuMemcpyDtoH", NONE, 1, 2, 1, NONE},       {"cuMemcpyDtoHAsync", NONE, 1, 2, 1, 3},
    {"cuMemcpyDtoD", 0, 1, 2, 1, NONE},          {"cuMemcpyDtoDAsync", 0, 1, 2, 1, 3},
    {"cuMemcpyPeer", 0, 2, 4, 1, NONE},          {"cuMemcpyPeerAsync", 0, 2, 4, 1, 5},
    {"cuMemsetD8", 0, NONE, 2, 1, NONE},         {"cuMemsetD8Async", 0, NONE, 2, 1, 3},
    {"cuMemsetD16", 0, NONE, 2, 2, NONE},        {"cuMemsetD16Async", 0, NONE, 2, 2, 3},
    {"cuMemsetD32", 0, NONE, 2, 4, NONE},        {"cuMemsetD32Async", 0, NONE, 2, 4, 3},
    {"cuMemcpy2D", .count = NONE, .stream = NONE},          {"cuMemcpy2DAsync", .count = NONE, .stream = 1},
    {"cuMemcpy2DUnaligned", .count = NONE, .stream = NONE}, {"cuMemsetD2D8Async", .count = NONE, .stream = 5},
    {"cuMemcpy3D", .count = NONE, .stream = NONE},          {"cuMemcpy3DAsync", .count = NONE, .stream = 1},
    {"cuMemsetD2D8", .count = NONE, .stream = NONE},        {"cuMemsetD2D32Async", .count = NONE, .stream = 5},
};
/* clang-format on */

static const struct form *form_of(const char *name) {
    for (size_t i = 0; i < COUNT(forms); i++)
        if (!strcmp(forms[i].name, name)) return &forms[i];
    return NULL;
}

/* Whether the driver would have taken it without our padding. */
static bool check_side(const struct call *call, device_pointer address, uint64_t size, enum phase phase,
                       handle stream) {
    struct context *context = lock_context_holding(address);
    if (!context) return true;
    struct buffer *buffer = buffer_at(context, address);
    bool pooled = buffer->kind == POOLED, outside = address - buffer->address + size > buffer->size;
    uint64_t capture = capture_of(stream);
    handle current = NULL;
    driver()->cuCtxGetCurrent(&current);
    if (!buffer->freed && current == context->handle) order_after_fill(context, buffer, stream, capture);
    if (capture && pooled) buffer->in_graph = true;
    /* Frameworks copy from tensors that they have just freed, and whole pools at once. */
    bool bad = buffer->back && !buffer->is_segment &&
               (pooled ? outside && !buffer->freed && phase == COPY_TO : outside || buffer->freed);
    if (bad) note_bad_copy(buffer, phase, call->binding->name, address, size);
    unlock_context(context);
    return !bad || pooled;
}

static uint64_t on_copy(struct call *call) {
    const struct form *form = form_of(call->binding->name);
    handle stream = stream_of(call, form->stream == NONE ? NULL : ARG(handle, form->stream));
    if (form->count == NONE) {
        struct context *context = lock_current_context();
        if (context) send_batch(context), order_after_every_fill(context, stream, capture_of(stream)), context->work++;
        unlock_context(context);
        count_unchecked_copy();
        return FORWARD(0);
    }
    uint64_t size = call->words[form->count] * form->element;
    if (size && ((form->to != NONE && !check_side(call, call->words[form->to], size, COPY_TO, stream)) ||
                 (form->from != NONE && !check_side(call, call->words[form->from], size, COPY_FROM, stream))))
        return CUDA_INVALID_VALUE;
    return form->to == NONE && form->stream == NONE ? call_wrapped(call) : (uint64_t)FORWARD(0);
}

handler *copy_hook(const char *name) { return form_of(name) ? on_copy : NULL; }

/* The bytes of a launch's buffers: finding, reading and writing them. */
#include "opencl/checks/inspect/inspect.h"

/* A buffer that the host may not touch is reached through another. */
static bool move(const struct ocl_request *request, const struct ocl_span *span, void *bytes, bool is_read) {
    handle queue = request->queue, memory = span->root->memory;
    size_t size = span->end - span->start;
    if (!(span->root->flags & HOST_ACCESS))
        return !(is_read ? cl.EnqueueReadBuffer(queue, memory, true, span->start, size, bytes, 0, NULL, NULL)
                         : cl.EnqueueWriteBuffer(queue, memory, true, span->start, size, bytes, 0, NULL, NULL) ||
                               cl.Finish(queue));
    handle between =
        cl.CreateBuffer(span->root->context, is_read ? 0 : CL_MEM_COPY_HOST_PTR, size, is_read ? NULL : bytes, NULL);
    if (!between) return false;
    bool failed =
        is_read ? cl.EnqueueCopyBuffer(queue, memory, between, span->start, 0, size, 0, NULL, NULL) ||
                      cl.Finish(queue) || cl.EnqueueReadBuffer(queue, between, true, 0, size, bytes, 0, NULL, NULL)
                : cl.EnqueueCopyBuffer(queue, between, memory, 0, span->start, size, 0, NULL, NULL) || cl.Finish(queue);
    cl.ReleaseMemObject(between);
    return !failed;
}

void *ocl_read_span(const struct ocl_request *request, const struct ocl_span *span) {
    void *bytes = malloc(span->end - span->start);
    if (bytes && !move(request, span, bytes, true)) free(bytes), bytes = NULL;
    return bytes;
}

bool ocl_write_span(const struct ocl_request *request, const struct ocl_span *span, const void *bytes) {
    return move(request, span, (void *)bytes, false);
}

static bool overlaps(const struct ocl_span *span, const struct ocl_buffer *root, uint64_t start, uint64_t end) {
    return span->root == root && span->start < end && start < span->end;
}

struct ocl_span *ocl_span_of(struct ocl_inspection *inspection, const struct ocl_argument *argument) {
    const struct ocl_buffer *buffer = argument->buffer;
    struct ocl_span *span = inspection->spans;
    while (!overlaps(span, buffer->root, buffer->origin, buffer->origin + buffer->size)) span++;
    return span;
}

static void add_span(struct ocl_inspection *inspection, const struct ocl_argument *argument, uint32_t index) {
    struct ocl_buffer *buffer = argument->buffer;
    struct ocl_span span = {buffer->root,
                            buffer->origin,
                            buffer->origin + buffer->size,
                            index,
                            argument->float_width,
                            ocl_is_writable(argument),
                            .writer = buffer->root->writer};
    uint32_t kept = 0;
    for (uint32_t i = 0; i < inspection->count; i++) {
        const struct ocl_span other = inspection->spans[i];
        if (!overlaps(&other, span.root, span.start, span.end)) {
            inspection->spans[kept++] = other;
            continue;
        }
        if (other.start < span.start) span.start = other.start;
        if (other.end > span.end) span.end = other.end;
        if (other.argument < span.argument) span.argument = other.argument;
        if (other.float_width != span.float_width) span.float_width = 0;
        span.is_writable |= other.is_writable;
    }
    inspection->spans[kept] = span, inspection->count = kept + 1;
}

struct ocl_inspection *ocl_find_spans(const struct ocl_kernel *kernel) {
    struct ocl_inspection *inspection = calloc(1, sizeof *inspection + kernel->count * sizeof *inspection->spans);
    recorder_lock();
    for (uint32_t index = 0; inspection && index < kernel->count; index++)
        if (kernel->arguments[index].kind == BUFFER) add_span(inspection, &kernel->arguments[index], index);
    recorder_unlock();
    return inspection;
}

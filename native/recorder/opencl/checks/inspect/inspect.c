#include "opencl/checks/inspect/inspect.h"

#include "record/capture.h"

bool ocl_marks_unwritten(void) { return capture_mode != CAPTURE_OFF && capture_mode != CAPTURE_SERIAL; }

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
    struct ocl_span span = {buffer->root, buffer->origin, buffer->origin + buffer->size, index, argument->float_width,
                            ocl_is_writable(argument), .writer = buffer->root->writer};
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

/* A tuner's doomed tries are not worth a sample. */
static bool will_be_refused(const struct ocl_request *request) {
    const uint32_t *group = request->launch.block;
    return (double)group[0] * group[1] * group[2] > request->facts->group_size ||
           request->launch.shared_bytes > request->facts->local_memory;
}

static bool finish_earlier_work(const struct ocl_request *request) {
    return ocl_wait_for_all() && !(request->wait_count && cl.WaitForEvents(request->wait_count, request->wait_list)) &&
           !cl.Finish(request->queue);
}

static void discard(struct ocl_inspection *inspection) {
    for (uint32_t i = 0; i < inspection->count; i++)
        free(inspection->spans[i].before), free(inspection->spans[i].after);
    free(inspection);
}

static void read_inputs(struct ocl_inspection *inspection, const struct ocl_request *request) {
    uint64_t bytes = 0;
    for (uint32_t i = 0; i < inspection->count; i++) bytes += inspection->spans[i].end - inspection->spans[i].start;
    inspection->captures = inspection->captures && capture_fits(&request->launch, bytes);
    for (struct ocl_span *span = inspection->spans; span < inspection->spans + inspection->count; span++) {
        if (!inspection->captures && !(ocl_settings.numerics && span->float_width)) continue;
        if ((span->before = ocl_read_span(request, span)) || !inspection->captures) continue;
        capture_skipped(&request->launch, "one of its buffers could not be read");
        inspection->captures = false;
    }
}

struct ocl_inspection *ocl_inspect_before(const struct ocl_request *request) {
    if (capture_mode == CAPTURE_OFF && !ocl_settings.numerics) return NULL;
    bool captures = capture_mode != CAPTURE_OFF && (capture_mode == CAPTURE_FAULTING || !will_be_refused(request)) &&
                    capture_wanted(&request->launch);
    if (!captures && capture_mode != CAPTURE_SERIAL && !ocl_settings.numerics) return NULL;
    if (ocl_may_deadlock()) {
        if (captures)
            capture_skipped(&request->launch,
                            "the program had yet to set a user event, so waiting could have deadlocked");
        else report_unwatched("the results of OpenCL launches made while a user event was unset");
        return NULL;
    }
    const char *why_not = captures ? ocl_why_not_capturable(request) : NULL;
    if (why_not) capture_skipped(&request->launch, why_not);
    struct ocl_inspection *inspection =
        calloc(1, sizeof *inspection + request->kernel->count * sizeof *inspection->spans);
    if (!inspection || !finish_earlier_work(request)) {
        free(inspection);
        return NULL;
    }
    inspection->captures = captures && !why_not;
    recorder_lock();
    for (uint32_t index = 0; index < request->kernel->count; index++)
        if (request->kernel->arguments[index].kind == BUFFER)
            add_span(inspection, &request->kernel->arguments[index], index);
    recorder_unlock();
    read_inputs(inspection, request);
    /* On a CPU device the process may not outlive the launch. */
    if (inspection->captures && capture_mode != CAPTURE_REPEAT)
        capture_set(inspection->capture = ocl_write_capture(inspection, request), CAPTURE_RUNNING);
    inspection->faults_before = ocl_faults_seen, inspection->started = now();
    return inspection;
}

static enum capture_state state_after_refusal(void) {
    /* `diagnose` asks for a refused launch by its sizes. With `run --capture`, it may be only a tuner's try. */
    return capture_mode != CAPTURE_FAULTING    ? CAPTURE_SKIPPED
           : getenv("FIRSTFAULT_CAPTURE_PLAN") ? CAPTURE_FAULTED
                                               : CAPTURE_PASSED;
}

void ocl_inspect_after(struct ocl_inspection *inspection, const struct ocl_request *request, bool exceeds) {
    bool finished = !request->launch.result && ocl_wait_for_all();
    bool faulted = exceeds || ocl_faults_seen != inspection->faults_before || (!finished && !ocl_may_deadlock());
    if (finished && capture_mode != CAPTURE_OFF) capture_timed(&request->launch, now() - inspection->started);
    capture_set(inspection->capture, request->launch.result ? state_after_refusal()
                                     : faulted              ? CAPTURE_FAULTED
                                                            : CAPTURE_PASSED);

    bool repeats = inspection->captures && capture_mode == CAPTURE_REPEAT && !faulted;
    for (struct ocl_span *span = inspection->spans; finished && span < inspection->spans + inspection->count; span++)
        if (span->before && span->is_writable && (repeats || (ocl_settings.numerics && span->float_width)))
            span->after = ocl_read_span(request, span);
    if (finished && ocl_settings.numerics) ocl_trace_non_finite(inspection, request);
    if (finished && repeats) ocl_repeat_launch(inspection, request);
    discard(inspection);
}

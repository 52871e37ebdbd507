#include "opencl/checks/inspect/inspect.h"

static bool numerics;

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
        if (!inspection->captures && !(numerics && span->float_width)) continue;
        if ((span->before = ocl_read_span(request, span)) || !inspection->captures) continue;
        capture_skipped(&request->launch, "one of its buffers could not be read");
        inspection->captures = false;
    }
}

/* NULL if this launch is not looked at. */
static struct ocl_inspection *inspect_before(const struct ocl_request *request) {
    bool captures = capture_mode != CAPTURE_OFF && (capture_mode == CAPTURE_FAULTING || !will_be_refused(request)) &&
                    capture_wanted(&request->launch);
    if (!captures && capture_mode != CAPTURE_SERIAL && !numerics) return NULL;
    if (ocl_may_deadlock()) {
        if (captures)
            capture_skipped(&request->launch,
                            "the program had yet to set a user event, so waiting could have deadlocked");
        else report_unwatched("the results of OpenCL launches made while a user event was unset");
        return NULL;
    }
    const char *why_not = captures ? ocl_why_not_capturable(request) : NULL;
    if (why_not) capture_skipped(&request->launch, why_not);
    struct ocl_inspection *inspection = finish_earlier_work(request) ? ocl_find_spans(request->kernel) : NULL;
    if (!inspection) return NULL;
    inspection->captures = captures && !why_not;
    read_inputs(inspection, request);
    /* On a CPU device the process may not outlive the launch. */
    if (inspection->captures && capture_mode != CAPTURE_REPEAT)
        capture_set(inspection->capture = ocl_write_capture(inspection, request), CAPTURE_RUNNING);
    inspection->faults_before = ocl_faults_seen, inspection->started = now();
    return inspection;
}

static void end_refused_capture(uint32_t number) {
    /* `diagnose` asks for a refused launch by its sizes. With `run --capture`, it may be only a tuner's try. */
    if (capture_mode != CAPTURE_FAULTING) capture_set(number, CAPTURE_SKIPPED);
    else if (getenv("FIRSTFAULT_CAPTURE_PLAN")) capture_set(number, CAPTURE_FAULTED);
    else capture_discard(number);
}

static void inspect_after(struct ocl_inspection *inspection, const struct ocl_request *request, bool exceeds) {
    bool finished = !request->launch.result && ocl_wait_for_all();
    bool faulted = exceeds || ocl_faults_seen != inspection->faults_before || (!finished && !ocl_may_deadlock());
    if (finished && capture_mode != CAPTURE_OFF) capture_timed(&request->launch, now() - inspection->started);
    if (request->launch.result) end_refused_capture(inspection->capture);
    else capture_set(inspection->capture, faulted ? CAPTURE_FAULTED : CAPTURE_PASSED);

    bool repeats = inspection->captures && capture_mode == CAPTURE_REPEAT && !faulted;
    for (struct ocl_span *span = inspection->spans; finished && span < inspection->spans + inspection->count; span++)
        if (span->before && span->is_writable && (repeats || (numerics && span->float_width)))
            span->after = ocl_read_span(request, span);
    if (finished && numerics) ocl_trace_non_finite(inspection, request);
    if (finished && repeats) ocl_repeat_launch(inspection, request);
    discard(inspection);
}

static void inspect_launch(struct launch_context *context) {
    struct ocl_inspection *inspection = context->is_stale ? NULL : inspect_before(context->request);
    ocl_continue_launch(context);
    if (inspection) inspect_after(inspection, context->request, context->exceeds);
}

/* Gives a buffer that has no guards the contents that this run's new buffers have. */
static void fill_new_buffer(const struct ocl_buffer *buffer, handle memory) {
    struct ocl_context_facts facts;
    if (!ocl_marks_unwritten() && !numerics) return;
    if (buffer->flags & (CL_MEM_USE_HOST_PTR | CL_MEM_COPY_HOST_PTR) || !ocl_describe_context(buffer->context, &facts))
        return;
    handle queue = cl.CreateCommandQueue(buffer->context, facts.device, 0, NULL);
    if (!queue) return;
    /* For --numerics, leftovers in new memory must not be mistaken for a NaN in the input. */
    ocl_enqueue_fill(queue, memory, 0, buffer->size, ocl_marks_unwritten() ? UNWRITTEN_WORD : 0);
    cl.Finish(queue);
    cl.ReleaseCommandQueue(queue);
}

static void note_read_back(handle memory, uint64_t offset, uint64_t size) {
    if (numerics) ocl_note_read_back(memory, offset, size);
}

static bool enabled(void) { return numerics = getenv("FIRSTFAULT_OPENCL_NUMERICS"), capture_enabled() || numerics; }

const struct check ocl_inspect_check = {
    .enabled = enabled,
    .around_launch = inspect_launch,
    .on_plain_buffer = fill_new_buffer,
    .on_read_back = note_read_back,
};

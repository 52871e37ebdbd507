/* --trace: reads a launch's buffers just before and just after it, in its own queue, without making the host wait. */
#include "record/trace.h"
#include "opencl/checks/inspect/inspect.h"

enum { MOST_BYTES_IN_FLIGHT = 1 << 30, MOST_JOBS_IN_FLIGHT = 1024 };

struct reads {
    uint64_t bytes;
    bool failed;
    handle last; /* the event of the latest */
    struct ocl_follow_up inner; /* the guards' */
    uint8_t copies[] __attribute__((aligned(16)));
};

static _Atomic uint64_t bytes_in_flight;
static _Atomic int jobs_in_flight;

static bool has_only_buffers(const struct ocl_kernel *kernel) {
    for (const struct ocl_argument *at = kernel->arguments; at < kernel->arguments + kernel->count; at++)
        if (at->kind == SHARED_POINTER || at->kind == OTHER_OBJECT || at->kind == UNSET) return false;
    return true;
}

static uint64_t code_of(struct ocl_kernel *kernel, handle device) {
    if (kernel->code) return kernel->code;
    size_t source_size = 0, options_size = 0;
    char *source = QUERY_ALL(cl.GetProgramInfo, source_size, kernel->program, CL_PROGRAM_SOURCE);
    char *options = QUERY_ALL(cl.GetProgramBuildInfo, options_size, kernel->program, device, CL_PROGRAM_BUILD_OPTIONS);
    kernel->code = source && *source && options ? hash_bytes(hash_bytes(1, source, source_size), options, options_size)
                                                : (uintptr_t)kernel->program;
    free(source), free(options);
    return kernel->code;
}

static uint64_t hash_of_scalars(struct ocl_inspection *spans, const struct ocl_request *request) {
    uint64_t hash = request->offset ? hash_bytes(1, request->offset, (request->launch.flags & 3) * sizeof(size_t)) : 1;
    for (uint32_t index = 0; index < request->kernel->count; index++) {
        const struct ocl_argument *argument = &request->kernel->arguments[index];
        const struct ocl_span *span = argument->kind == BUFFER ? ocl_span_of(spans, argument) : NULL;
        const uint64_t place[] = {argument->kind, span ? span->argument : argument->size,
                                  span ? argument->buffer->origin - span->start : 0};
        hash = hash_bytes(hash, place, sizeof place);
        if (argument->kind == VALUE) hash = hash_bytes(hash, argument->value, argument->size);
    }
    return hash;
}

static enum contents contents_of(const struct ocl_span *span, const struct ocl_kernel *kernel) {
    return span->float_width == 8                            ? HOLDS_FLOAT64
           : span->float_width == 4                          ? HOLDS_FLOAT32
           : span->float_width == 2                          ? HOLDS_FLOAT16
           : kernel->arguments[span->argument].address_space ? HOLDS_EXACT
                                                             : HOLDS_UNKNOWN;
}

static text_id name_of(const struct ocl_kernel *kernel, uint32_t index) {
    char name[128];
    if (!QUERY(cl.GetKernelArgInfo, name, kernel->kernel, index, CL_KERNEL_ARG_NAME)) return 0;
    recorder_lock();
    text_id id = intern(name);
    recorder_unlock();
    return id;
}

static struct trace_job *new_job(struct ocl_inspection *spans, const struct ocl_request *request) {
    uint64_t bytes = 0;
    for (const struct ocl_span *span = spans->spans; span < spans->spans + spans->count; span++)
        bytes += trace_room(span->end - span->start) * (1 + span->is_writable);
    struct trace_job *job = trace_new_job(&request->launch, spans->count);
    if (!job) return NULL;
    bool is_crowded = jobs_in_flight >= MOST_JOBS_IN_FLIGHT || bytes_in_flight + bytes > MOST_BYTES_IN_FLIGHT;
    if (jobs_in_flight && is_crowded && ocl_wait_for_all()) job->flags |= HOST_WAITED;
    bool has_room = bytes_in_flight <= MOST_BYTES_IN_FLIGHT;
    struct reads *reads = job->check_data = has_room ? malloc(sizeof *reads + bytes) : NULL;
    if (!reads) return report_unwatched("OpenCL launches whose buffers the host had no room for"), free(job), NULL;
    *reads = (struct reads){.bytes = bytes};
    bytes_in_flight += bytes;
    jobs_in_flight++;
    job->code = code_of(request->kernel, request->device), job->scalars = hash_of_scalars(spans, request);
    for (uint8_t *room = reads->copies; job->count < spans->count; job->count++) {
        const struct ocl_span *span = &spans->spans[job->count];
        uint64_t size = span->end - span->start;
        job->buffers[job->count] = (struct traced_buffer){(uintptr_t)span->root->memory,
                                                          span->start,
                                                          size,
                                                          span->argument,
                                                          name_of(request->kernel, span->argument),
                                                          .contents = contents_of(span, request->kernel),
                                                          .is_writable = span->is_writable,
                                                          .before = room,
                                                          .after = room + trace_room(size)};
        room += trace_room(size) * (1 + span->is_writable);
    }
    return job;
}

/* A buffer that the host may not read is reached through another. */
static bool enqueue_read(handle queue, const struct ocl_span *span, void *to, uint32_t count, const handle *after,
                         handle *event) {
    size_t size = span->end - span->start;
    handle memory = span->root->memory, copied = NULL;
    if (!(span->root->flags & (CL_MEM_HOST_WRITE_ONLY | CL_MEM_HOST_NO_ACCESS)))
        return !cl.EnqueueReadBuffer(queue, memory, false, span->start, size, to, count, after, event);
    handle between = cl.CreateBuffer(span->root->context, 0, size, NULL, NULL);
    bool is_queued = between &&
                     !cl.EnqueueCopyBuffer(queue, memory, between, span->start, 0, size, count, after, &copied) &&
                     !cl.EnqueueReadBuffer(queue, between, false, 0, size, to, 1, &copied, event);
    if (copied) cl.ReleaseEvent(copied);
    if (between) cl.ReleaseMemObject(between);
    return is_queued;
}

/* `launched` is NULL before the launch. Each read waits for the one before, so the last event stands for all. */
static void enqueue_reads(struct trace_job *job, const struct ocl_inspection *spans, const struct ocl_request *request,
                          handle launched) {
    struct reads *reads = job->check_data;
    uint32_t count = launched ? 1 : request->wait_count;
    const handle *after = launched ? &launched : request->wait_list;
    for (uint32_t i = 0; i < job->count && !reads->failed; i++) {
        if (launched && !job->buffers[i].is_writable) continue;
        void *to = launched ? job->buffers[i].after : job->buffers[i].before;
        handle event;
        if ((reads->failed = !enqueue_read(request->queue, &spans->spans[i], to, count, after, &event))) return;
        if (reads->last) cl.ReleaseEvent(reads->last);
        reads->last = event, count = 1, after = &reads->last;
    }
    /* In such a queue nothing else keeps the launch, or what follows it, from overtaking the reads. */
    if (request->launch.flags & OUT_OF_ORDER && reads->last)
        cl.WaitForEvents(1, &reads->last), job->flags |= HOST_WAITED;
}

static void collect(void *data, bool has_run) {
    struct trace_job *job = data;
    struct reads *reads = job->check_data;
    if (reads->inner.event) {
        reads->inner.collect(reads->inner.data, !cl.WaitForEvents(1, &reads->inner.event));
        cl.ReleaseEvent(reads->inner.event);
    }
    trace_finish(job, has_run && !reads->failed);
    bytes_in_flight -= reads->bytes;
    jobs_in_flight--;
    free(reads);
}

static struct ocl_inspection *spans_to_trace(const struct launch_context *context) {
    const struct ocl_request *request = context->request;
    if (context->is_stale) return NULL;
    if (!has_only_buffers(request->kernel))
        return report_unwatched("the results of OpenCL launches with images or shared virtual memory"), NULL;
    if (request->launch.flags & OUT_OF_ORDER && ocl_may_deadlock())
        return report_unwatched("the results of OpenCL launches made while a user event was unset"), NULL;
    return ocl_find_spans(request->kernel);
}

static void trace_launch(struct launch_context *context) {
    ocl_sweep(false);
    struct ocl_inspection *spans = spans_to_trace(context);
    struct trace_job *job = spans && spans->count ? new_job(spans, context->request) : NULL;
    if (job) trace_begin(job), enqueue_reads(job, spans, context->request, NULL);
    ocl_continue_launch(context);
    struct reads *reads = job ? job->check_data : NULL;
    if (job && context->event) enqueue_reads(job, spans, context->request, context->event);
    if (job && context->event && reads->failed) report_unwatched("OpenCL launches whose buffers could not be read");
    if (job) reads->failed |= !context->event;
    if (job && reads->last) {
        reads->inner = context->follow_up;
        context->follow_up = (struct ocl_follow_up){reads->last, collect, job};
    } else if (job) {
        collect(job, false);
    }
    free(spans);
}

static void note_write(handle queue, const struct ocl_buffer *buffer) {
    trace_note_write((uintptr_t)buffer->root->memory, (uintptr_t)queue);
}

const struct check ocl_trace_check = {.enabled = trace_enabled, .around_launch = trace_launch, .on_write = note_write};

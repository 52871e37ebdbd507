/* --trace: copies the memory that a launch can reach into pinned memory, just before and just after it and in its own
 * stream. A host function behind the copies fingerprints them, so the program's thread does not wait. */
#include "record/trace.h"

#include <sys/mman.h>

#include "base/map.h"
#include "cuda/checks/capture/capture.h"
#include "cuda/state/frameworks.h"
#include "cuda/state/types.h"

enum { LEAST_STAGING = 64 << 20, PORTABLE = 1, MOST_WAITS = 10000 };
#define MOST_STAGING (UINT64_C(4) << 30)

/* Handed out in order, and used again once no job has any of it. `capture_mutex` guards it. */
static struct {
    uint8_t *start;
    uint64_t size, used;
    bool is_stale; /* the context that pinned it may be gone */
} staging;
static _Atomic int jobs_in_flight;

static bool wait_for_jobs(void) {
    if (driver()->cuCtxSynchronize()) return false;
    for (int waits = 0; jobs_in_flight && waits < MOST_WAITS; waits++) usleep(1000); /* of other contexts */
    return !jobs_in_flight;
}

static bool renew_staging(uint64_t size) {
    if (staging.start) driver()->cuMemHostUnregister(staging.start), munmap(staging.start, staging.size);
    void *start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    staging = (typeof(staging)){0};
    if (start == MAP_FAILED) return false;
    if (driver()->cuMemHostRegister_v2(start, size, PORTABLE)) return munmap(start, size), false;
    staging = (typeof(staging)){start, .size = size};
    return true;
}

static uint8_t *take_staging(uint64_t bytes, uint32_t *flags) {
    if (bytes > MOST_STAGING) return NULL;
    bool is_short = staging.is_stale || staging.used + bytes > staging.size;
    if (is_short && jobs_in_flight && (*flags |= HOST_WAITED, !wait_for_jobs())) return NULL;
    if (!jobs_in_flight) staging.used = 0;
    uint64_t wanted = 4 * bytes < LEAST_STAGING ? LEAST_STAGING : 4 * bytes < MOST_STAGING / 4 ? 4 * bytes : bytes;
    if ((staging.is_stale || !staging.start || bytes > staging.size) && !renew_staging(wanted)) return NULL;
    staging.used += bytes;
    jobs_in_flight++;
    return staging.start + staging.used - bytes;
}

static enum contents contents_of(const struct typing *typing, uint32_t argument) {
    static const enum contents by_element[] = {
        [HALF] = HOLDS_FLOAT16, [BRAIN_HALF] = HOLDS_BFLOAT16, [FLOAT] = HOLDS_FLOAT32, [DOUBLE] = HOLDS_FLOAT64};
    if (!typing) return HOLDS_UNKNOWN;
    return by_element[typing->arguments[argument].element] ?: typing->is_complete ? HOLDS_EXACT : HOLDS_UNKNOWN;
}

/* A pointer to a buffer's end belongs to it, unless another begins there. */
static struct traced_buffer *buffer_holding(struct trace_job *job, uint64_t address) {
    struct traced_buffer *found = NULL;
    for (struct traced_buffer *buffer = job->buffers; buffer < job->buffers + job->count; buffer++)
        if (address - buffer->identity < buffer->size + !found) found = buffer;
    return found;
}

/* Says which argument each buffer is, and hashes the arguments with each pointer as a buffer and an offset. */
static void read_arguments(struct trace_job *job, struct pending *pending) {
    const struct typing *typing = typing_of(pending->signature);
    job->scalars = hash_bytes(1, &pending->launch.shared_bytes, sizeof pending->launch.shared_bytes);
    for (uint32_t index = 0; index < pending->signature->count; index++) {
        struct parameter parameter = pending->signature->parameters[index];
        for (uint32_t at = -parameter.offset % 8; at + 8 <= parameter.size; at += 8) {
            uint64_t *word = (uint64_t *)(pending->parameters + parameter.offset + at);
            struct traced_buffer *buffer = buffer_holding(job, *word);
            if (!buffer) continue;
            bool is_writable = !(typing && typing->arguments[index].is_pointer && typing->arguments[index].is_constant);
            if (buffer->argument < 0)
                buffer->argument = index, buffer->contents = contents_of(typing, index), buffer->is_writable = false;
            buffer->is_writable |= is_writable;
            *word = (uint64_t)(buffer - job->buffers + 1) << 48 | (*word - buffer->identity);
        }
    }
    job->scalars = hash_bytes(job->scalars, pending->parameters, pending->parameter_size);
}

static struct trace_job *new_job(struct pending *pending) {
    const struct snapshot *snapshot = pending->parameters ? take_snapshot(pending, false) : NULL;
    if (!snapshot) return report_unwatched("the results of CUDA launches whose memory could not be listed"), NULL;
    struct trace_job *job = trace_new_job(&pending->launch, snapshot->count);
    if (!job) return NULL;
    job->code = (uintptr_t)snapshot->image;
    if (program_has_textures || program_has_surfaces || snapshot->image->globals_unknown)
        job->flags |= HAS_HIDDEN_INPUTS;
    recorder_lock();
    for (const struct region *region = snapshot->regions; region < snapshot->regions + snapshot->count; region++)
        job->buffers[job->count++] = (struct traced_buffer){
            region->where.address, 0, region->where.size, .argument = -1, .name = intern(region->global),
            .is_writable = true};
    recorder_unlock();
    read_arguments(job, pending);

    uint64_t bytes = 0;
    for (uint32_t i = 0; i < job->count; i++)
        bytes += trace_room(job->buffers[i].size) * (1 + job->buffers[i].is_writable);
    uint8_t *room = take_staging(bytes, &job->flags);
    if (!room)
        return report_unwatched("the results of CUDA launches with more memory than could be pinned"), free(job), NULL;
    for (struct traced_buffer *buffer = job->buffers; buffer < job->buffers + job->count; buffer++) {
        buffer->before = room, buffer->after = room + trace_room(buffer->size);
        room += trace_room(buffer->size) * (1 + buffer->is_writable);
    }
    return job;
}

static bool enqueue_copies(const struct trace_job *job, handle stream, bool after) {
    for (const struct traced_buffer *buffer = job->buffers; buffer < job->buffers + job->count; buffer++)
        if ((!after || buffer->is_writable) &&
            driver()->cuMemcpyAsync((uintptr_t)(after ? buffer->after : buffer->before), buffer->identity, buffer->size,
                                    stream))
            return false;
    return true;
}

/* These two run on the driver's thread. */
static void keep(void *job) {
    trace_finish(job, true);
    jobs_in_flight--;
}
static void drop(void *job) {
    trace_finish(job, false);
    jobs_in_flight--;
}

void trace_launch(struct launch_context *context) {
    const struct request *request = context->request;
    if (has_framework() || (request && is_capturing(request->stream))) return continue_launch(context);
    if (!request) return report_unwatched("the results of launches in CUDA graphs"), continue_launch(context);
    struct pending pending = {context->call, *context->launch, request->function, .stream = request->stream};
    read_parameters(&pending, request);
    struct trace_job *job = NULL;
    pthread_mutex_lock(&capture_mutex);
    OUTSIDE_CAPTURE job = new_job(&pending);
    pthread_mutex_unlock(&capture_mutex);
    free(pending.parameters);
    if (!job) return continue_launch(context);

    trace_begin(job);
    bool is_whole = enqueue_copies(job, request->stream, false);
    continue_launch(context);
    is_whole = is_whole && !context->launch->result && enqueue_copies(job, request->stream, true);
    if (driver()->cuLaunchHostFunc(request->stream, is_whole ? keep : drop, job)) drop(job);
}

void forget_staging(handle context, int device) { (void)context, (void)device, staging.is_stale = true; }

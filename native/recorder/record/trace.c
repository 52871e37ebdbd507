#include "record/trace.h"

#include <dlfcn.h>

#include "base/symbols.h"

ROW(traced_launch,
    uint64_t number;
    uint64_t time;
    uint64_t stream;
    uint64_t code;
    uint64_t scalars;
    uint64_t grid[3];
    uint32_t block[3];
    uint32_t kernel;
    uint32_t api;
    int32_t device;
    uint32_t flags;
    uint32_t first_buffer; /* a row of `traced-buffers` */
    uint32_t buffers;
    SITE_FIELDS
);

ROW(buffer_summary,
    DIGEST_FIELDS /* first, so that a digest can be copied over them */
    uint64_t identity;
    uint64_t size;
    uint64_t rival;
    int32_t argument;
    text_id name;
    uint32_t is_writable;
    uint32_t is_contested;
);

static struct table launches = TABLE("traced-launches", traced_launch, 1 << 18);
static struct table buffers = TABLE("traced-buffers", buffer_summary, 1 << 20);
static struct trace_job *unfinished; /* the recorder's lock guards it */
static digest_function *make_digest;
static const char *library_path;

AFTER_FORK(forget_jobs) { unfinished = NULL; }

static void read_setting(void) {
    const char *path = getenv("FIRSTFAULT_TRACE_LAUNCHES");
    library_path = path && *path ? strdup(path) : NULL;
}

bool trace_enabled(void) {
    ONCE(read_setting);
    return library_path;
}

static void load_fingerprint(void) {
    void *library = dlopen(library_path, RTLD_NOW | RTLD_LOCAL);
    make_digest = library ? lookup_in(library, "firstfault_digest") : NULL;
    if (!make_digest) dlerror(), report_unwatched("launches' buffers, as the fingerprint library did not load");
}

struct trace_job *trace_new_job(const struct launch *launch, uint32_t most_buffers) {
    ONCE(load_fingerprint);
    recorder_lock();
    bool is_full = table_length(&launches) == launches.capacity || table_length(&buffers) == buffers.capacity;
    recorder_unlock();
    if (is_full) report_unwatched("the launches that came after the trace was full");
    struct trace_job *job =
        make_digest && !is_full ? calloc(1, sizeof *job + most_buffers * sizeof *job->buffers) : NULL;
    if (job) memcpy(&job->launch, launch, offsetof(struct launch, arguments));
    return job;
}

/* Locked. Marks this buffer in the unfinished jobs of other streams, and returns the number of one of them. */
static uint64_t contest(const struct traced_buffer *used, uint64_t stream, uint64_t rival) {
    uint64_t found = 0;
    for (struct trace_job *job = unfinished; job; job = job->next)
        for (struct traced_buffer *buffer = job->buffers;
             job->launch.stream != stream && buffer < job->buffers + job->count; buffer++) {
            bool overlaps = buffer->start < used->start + used->size && used->start < buffer->start + buffer->size;
            if (buffer->identity != used->identity || !overlaps || !(buffer->is_writable || used->is_writable))
                continue;
            found = job->launch.number;
            if (used->is_writable) buffer->is_contested = true, buffer->rival = buffer->rival ?: rival;
        }
    return found;
}

void trace_begin(struct trace_job *job) {
    recorder_lock();
    for (struct traced_buffer *buffer = job->buffers; buffer < job->buffers + job->count; buffer++)
        buffer->rival = contest(buffer, job->launch.stream, job->launch.number),
        buffer->is_contested = buffer->rival != 0;
    job->next = unfinished, unfinished = job;
    recorder_unlock();
}

void trace_note_write(uint64_t identity, uint64_t stream) {
    recorder_lock();
    contest(&(struct traced_buffer){identity, 0, UINT64_MAX, .is_writable = true}, stream, 0);
    recorder_unlock();
}

static struct digest digest_of(const struct traced_buffer *buffer) {
    uint64_t padding = trace_room(buffer->size) - buffer->size;
    memset(buffer->before + buffer->size, 0, padding);
    if (buffer->is_writable) memset(buffer->after + buffer->size, 0, padding);
    struct digest digest;
    make_digest(buffer->before, buffer->is_writable ? buffer->after : NULL, buffer->size, buffer->contents, &digest);
    return digest;
}

/* Whether a CUDA buffer holds the address of another, through which the launch may read what is not traced. */
static bool holds_pointers(const struct traced_buffer *buffer) {
    enum { MOST_LOOKED_UP = 4096 };
    const uint64_t *words = (const uint64_t *)buffer->before;
    bool found = false;
    for (uint64_t at = 0, tries = 0; at < buffer->size / 8 && tries < MOST_LOOKED_UP && !found; at++) {
        if (words[at] >> 48 || !(words[at] >> 32) || words[at] % 256) continue;
        recorder_lock();
        found = find_allocation(words[at]), tries++;
        recorder_unlock();
    }
    return found;
}

/* Locked. */
static void add_rows(const struct trace_job *job, const struct digest *digests) {
    const struct launch *launch = &job->launch;
    struct traced_launch added = {launch->number, launch->time, launch->stream, job->code, .scalars = job->scalars};
    memcpy(added.grid, launch->grid, sizeof added.grid), memcpy(added.block, launch->block, sizeof added.block);
    added.kernel = launch->kernel, added.api = launch->api, added.device = launch->device, added.flags = job->flags;
    added.first_buffer = table_length(&buffers) + 1, added.buffers = job->count;
    SET_SITE(&added, *launch);
    for (uint32_t i = 0; i < job->count; i++) {
        struct buffer_summary *row = table_add(&buffers);
        if (!row) return;
        const struct traced_buffer *buffer = &job->buffers[i];
        *row = (struct buffer_summary){.identity = buffer->identity,
                                       buffer->size,
                                       buffer->rival,
                                       buffer->argument,
                                       buffer->name,
                                       buffer->is_writable,
                                       buffer->is_contested};
        memcpy(row, &digests[i], sizeof *digests);
    }
    struct traced_launch *row = table_add(&launches);
    if (row) *row = added;
}

void trace_finish(struct trace_job *job, bool has_run) {
    recorder_lock();
    struct trace_job **link = &unfinished;
    while (*link && *link != job) link = &(*link)->next;
    if (*link) *link = job->next;
    recorder_unlock();
    struct digest *digests = has_run ? calloc(job->count + 1, sizeof *digests) : NULL;
    for (uint32_t i = 0; digests && i < job->count; i++) {
        digests[i] = digest_of(&job->buffers[i]);
        if (job->launch.api == API_CUDA && holds_pointers(&job->buffers[i])) job->flags |= HAS_HIDDEN_INPUTS;
    }
    recorder_lock();
    if (digests) add_rows(job, digests);
    recorder_unlock();
    free(digests), free(job);
}

/* What the guards found, as tables in the run folder. platforms/cuda/recording/guards/ interprets them. */

#include "cuda/checks/guard/state.h"

#define CAPTURED_LAUNCH (UINT64_C(1) << 63)

ROW(guarded, uint64_t contexts; uint64_t failed_contexts; uint64_t buffers; uint64_t pooled; uint64_t unchecked_copies;);

ROW(damage,
    uint64_t time;
    uint64_t launch; /* for a sweep or a copy, how many had been made */
    uint64_t stream;
    uint64_t replay;
    uint64_t address;
    uint64_t size;
    int64_t first; /* these three from the buffer's start */
    int64_t last;
    int64_t checked_to; /* the range's outermost byte */
    uint64_t after_launch;
    uint64_t freed_after_launch;
    uint32_t buffer;
    uint32_t flags;
    uint32_t phase;
    uint32_t kind;
    int32_t device;
    text_id allocated_file;
    uint32_t allocated_line;
    text_id freed_file;
    uint32_t freed_line;
    text_id call; /* of a copy, as is the site */
    SITE_FIELDS
);

static struct table totals = TABLE("cuda-guarded", guarded, 1);
static struct table overruns = TABLE("cuda-guard-breaks", damage, 2 * MOST_REPORTS);
static struct table freed_arguments = TABLE("cuda-guard-freed-arguments", launch, 64);
static struct table captured = TABLE("cuda-guard-captured", launch, 1 << 16);
static struct table launches_at_overrun = TABLE("cuda-guard-launches", launch, 8192);
static _Atomic bool any_overrun;

static struct guarded *total(void) { return table_length(&totals) ? table_row(&totals, 1) : table_add(&totals); }

void note_context_guarded(const struct context *context) {
    recorder_lock();
    if (total()) total()->contexts++, total()->failed_contexts += !context->usable;
    recorder_unlock();
}

void count_guarded(enum kind kind) {
    recorder_lock();
    if (total()) ++*(kind == POOLED ? &total()->pooled : &total()->buffers);
    recorder_unlock();
}

void count_unchecked_copy(void) {
    recorder_lock();
    if (total()) total()->unchecked_copies++;
    recorder_unlock();
}

uint64_t number_for_captured(const struct launch *launch) {
    static uint64_t count;
    recorder_lock();
    uint64_t number = CAPTURED_LAUNCH | ++count;
    struct launch *row = ring_next(&captured);
    if (row) copy_launch(row, launch), row->number = number, row->time = now();
    recorder_unlock();
    return number;
}

void note_freed_argument(const struct buffer *buffer, const struct launch *launch) {
    static struct map noted;
    const uint32_t key[] = {launch->kernel, buffer->site.file, buffer->site.line};
    recorder_lock();
    struct launch *row =
        map_get(&noted, hash_bytes(0, key, sizeof key)) || noted.used == 64 ? NULL : table_add(&freed_arguments);
    if (map_put(&noted, hash_bytes(0, key, sizeof key), row)) copy_launch(row, launch);
    recorder_unlock();
}

static struct damage *add_overrun(const struct buffer *buffer, enum phase phase) {
    /* The program goes on, and its ring will wrap. */
    if (!table_length(&overruns)) copy_recent_launches(&launches_at_overrun);
    struct damage *row = table_add(&overruns);
    any_overrun = true;
    if (row)
        *row = (struct damage){now(),
                               launch_count(),
                               .address = buffer->address,
                               .size = buffer->size,
                               .after_launch = buffer->after_launch,
                               .freed_after_launch = buffer->freed_after_launch,
                               .buffer = buffer->id,
                               .phase = phase,
                               .kind = buffer->kind,
                               .allocated_file = buffer->site.file,
                               .allocated_line = buffer->site.line,
                               .freed_file = buffer->freed_site.file,
                               .freed_line = buffer->freed_site.line};
    return row;
}

void note_bad_copy(const struct buffer *buffer, enum phase phase, const char *call, device_pointer address,
                   uint64_t size) {
    struct site site = python_site();
    int device = current_device();
    int64_t start = address - buffer->address;
    recorder_lock();
    struct damage *row = add_overrun(buffer, phase);
    if (row) {
        row->first = buffer->freed || start > (int64_t)buffer->size ? start : (int64_t)buffer->size;
        row->last = start + size - 1, row->checked_to = INT64_MAX;
        row->flags = buffer->freed ? IS_FREED : 0, row->device = device, row->call = intern(call);
        SET_SITE(row, site);
    }
    recorder_unlock();
}

static void collect(const struct context *context, const struct report *report) {
    uint32_t id = report->range.tag >> FLAG_BITS;
    const struct buffer *buffer = &context->buffers[id % MOST_BUFFERS];
    /* A graph's checks can outlive the record of a tensor that lives only inside it. */
    struct buffer forgotten = {report->range.address, .id = id, .kind = POOLED};
    struct damage *row = add_overrun(buffer->id == id ? buffer : &forgotten, report->phase);
    if (!row) return;
    int64_t start = report->range.address - row->address;
    row->launch = report->launch, row->stream = report->stream, row->replay = report->replay;
    row->first = start + report->first, row->last = start + report->last;
    row->checked_to = report->range.tag & IN_FRONT ? start : start + report->range.length - 1;
    row->flags = report->range.tag % (1 << FLAG_BITS), row->device = context->device;
}

static bool has_new_report(const struct context *context) {
    return context->collected < MOST_REPORTS &&
           __atomic_load_n(&context->mapped->reports[context->collected].ready, __ATOMIC_ACQUIRE);
}

void collect_overruns(void) {
    struct context *context;
    for (size_t i = 0; (context = context_number(i)); i++) {
        if (!has_new_report(context)) continue;
        recorder_lock();
        while (has_new_report(context))
            collect(context, (const struct report *)&context->mapped->reports[context->collected++]);
        recorder_unlock();
    }
}

bool guard_was_overwritten(void) {
    collect_overruns();
    return any_overrun;
}

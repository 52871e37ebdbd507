/* Finds the launches that make NaN or Inf from finite inputs, and follows those values to the host.
 * Each launch whose name has its argument types is waited for, and its floating-point buffers are read around it. */
#include "base/map.h"
#include "record/non_finite.h"
#include "cuda/checks/guard/guard.h"
#include "cuda/state/frameworks.h"
#include "cuda/state/types.h"

enum { MOST_BYTES = 1 << 30, MOST_HELD = 4096, IS_MANAGED = 8 };

struct inspection {
    struct non_finite found;
    bool inputs_are_finite;
    uint32_t input_origin; /* the earliest row that their non-finite values came from */
    uint32_t count;
    struct span {
        uint32_t argument;
        struct declared declared;
        device_pointer address;
        uint64_t size;
        void *before;
    } spans[];
};

static struct table origins = TABLE("cuda-non-finite", non_finite, 256);
static struct table origin_launches = TABLE("cuda-non-finite-launches", launch, 256);

/* Where non-finite values lie now. The recorder's lock guards it. */
static struct held {
    device_pointer start, end;
    uint32_t origin;
} held[MOST_HELD];
static uint32_t held_count;

static bool is_poison(const void *bytes, size_t width, size_t index) {
    return guard_enabled() && !memcmp((const char *)bytes + index * width, "\xFF\xFF\xFF\xFF\xFF\xFF\xFF\xFF", width);
}

static struct floats floats_in(const void *bytes, uint64_t size, enum element element) {
    size_t width = element == DOUBLE ? 8 : element == FLOAT ? 4 : 2;
    return (struct floats){bytes, size / width, width, element == BRAIN_HALF, is_poison};
}

/* Locked. The earliest origin of the values in this range, or 0. */
static uint32_t origin_in(device_pointer start, uint64_t size) {
    uint32_t origin = 0;
    for (const struct held *at = held; at < held + held_count; at++)
        if (at->start < start + size && start < at->end && (!origin || at->origin < origin)) origin = at->origin;
    return origin;
}

static void *read_span(const struct span *span, handle stream) {
    void *bytes = malloc(span->size);
    if (bytes && (driver()->cuMemcpyDtoHAsync_v2(bytes, span->address, span->size, stream) ||
                  driver()->cuStreamSynchronize(stream)))
        return free(bytes), NULL;
    return bytes;
}

static uint64_t bytes_from(device_pointer address) {
    struct allocation buffer;
    size_t size;
    if (guarded_buffer_holding(address, &buffer)) return buffer.address + buffer.size - address;
    return driver()->cuMemGetAddressRange_v2(&buffer.address, &size, address) ? 0 : buffer.address + size - address;
}

static void scan_input(struct inspection *inspection, const struct span *span) {
    struct floats floats = floats_in(span->before, span->size, span->declared.element);
    struct input_summary input = summarise_input(&floats);
    inspection->found.has_unwritten_input |= input.has_unwritten && span->declared.is_constant;
    if (span->argument < COUNT(inspection->found.lowest))
        inspection->found.lowest[span->argument] = input.lowest,
        inspection->found.highest[span->argument] = input.highest;
    recorder_lock();
    uint32_t origin = input.is_finite ? 0 : origin_in(span->address, span->size);
    recorder_unlock();
    if (origin && (!inspection->input_origin || origin < inspection->input_origin)) inspection->input_origin = origin;
    inspection->inputs_are_finite &= input.is_finite;
}

static struct inspection *inspect_before(const struct request *request) {
    if (has_framework()) return NULL;
    const struct signature *signature = request && request->parameters ? signature_of(request->function) : NULL;
    const struct typing *typing = signature && !is_capturing(request->stream) ? typing_of(signature) : NULL;
    if (!typing || !typing->is_complete)
        report_unwatched("NaN and Inf from CUDA graphs, and from kernels that take structures or have no argument "
                         "types in their names");
    struct inspection *inspection =
        typing ? calloc(1, sizeof *inspection + signature->count * sizeof *inspection->spans) : NULL;
    if (!inspection) return NULL;
    flush_guards();
    inspection->inputs_are_finite = typing->is_complete;
    for (size_t i = 0; i < COUNT(inspection->found.lowest); i++)
        inspection->found.lowest[i] = INFINITY, inspection->found.highest[i] = -INFINITY;
    for (uint32_t i = 0; i < signature->count; i++) {
        struct span span = {i, typing->arguments[i], 0, 0, NULL};
        if (!span.declared.element) continue;
        if (!span.declared.is_pointer) {
            struct floats value = floats_in(request->parameters[i], 0, span.declared.element);
            inspection->inputs_are_finite &= isfinite(float_at(&value, 0)) != 0;
            continue;
        }
        memcpy(&span.address, request->parameters[i], sizeof span.address);
        if (!span.address) continue;
        span.size = bytes_from(span.address);
        if (span.size && span.size <= MOST_BYTES && (span.before = read_span(&span, request->stream))) {
            scan_input(inspection, &span);
            inspection->spans[inspection->count++] = span;
        } else {
            inspection->inputs_are_finite = false;
            report_unwatched("NaN and Inf from CUDA launches with a buffer over 1 GiB, or one that could not be read");
        }
    }
    if (typing->is_complete && !inspection->inputs_are_finite && !inspection->input_origin)
        report_unwatched("NaN and Inf from CUDA launches that were given some already");
    return inspection;
}

/* Locked. */
static uint32_t add_origin(const struct non_finite *found, const struct launch *launch) {
    static struct map rows_by_output;
    uint64_t key = (uint64_t)launch->kernel << 32 | found->argument;
    struct non_finite *row = map_get(&rows_by_output, key);
    struct launch *kept;
    if (!row && map_put(&rows_by_output, key, row = table_add(&origins)) && (kept = table_add(&origin_launches)))
        *row = *found, copy_launch(kept, launch);
    return row ? table_number(&origins, row) : 0;
}

static void scan_output(const struct inspection *inspection, const struct span *span, const void *after,
                        const struct launch *launch) {
    struct floats before = floats_in(span->before, span->size, span->declared.element);
    struct non_finite found = inspection->found;
    found.launch = launch->number, found.argument = span->argument;
    struct byte_span bad = count_non_finite(&before, after, &found);
    struct held now_held = {span->address + bad.start, span->address + bad.end, 0};
    int is_managed = 0;
    driver()->cuPointerGetAttribute(&is_managed, IS_MANAGED, span->address);
    recorder_lock();
    now_held.origin = !found.nans && !found.infinities ? origin_in(span->address, span->size)
                      : inspection->inputs_are_finite  ? add_origin(&found, launch)
                                                       : inspection->input_origin;
    for (uint32_t i = held_count; i--;)
        if (span->address <= held[i].start && held[i].end <= span->address + span->size) held[i] = held[--held_count];
    if (bad.end && now_held.origin && held_count < MOST_HELD) held[held_count++] = now_held;
    recorder_unlock();
    if (is_managed && bad.end) report_unwatched("whether the host read NaN or Inf from managed memory");
}

static void inspect_launch(struct launch_context *context) {
    struct inspection *inspection = inspect_before(context->request);
    continue_launch(context);
    if (!inspection) return;
    for (struct span *span = inspection->spans; span < inspection->spans + inspection->count; span++) {
        void *after = context->launch->result || span->declared.is_constant ? NULL : read_span(span, context->stream);
        if (after) scan_output(inspection, span, after, context->launch);
        free(after), free(span->before);
    }
    free(inspection);
}

static void note_read_back(const struct call *call, int result) {
    if (result || !(call->binding->variant & READS_BACK)) return;
    struct site site = python_site();
    recorder_lock();
    uint32_t origin = origin_in(call->words[1], call->words[2]);
    struct non_finite *row = origin && origin <= table_length(&origins) ? table_row(&origins, origin) : NULL;
    if (row && !row->reached_host) row->reached_host = true, SET_SITE(row, site);
    recorder_unlock();
}

static bool enabled(void) { return getenv("FIRSTFAULT_CUDA_NUMERICS"); }

const struct check numerics_check = {.enabled = enabled, .around_launch = inspect_launch, .after_call = note_read_back};

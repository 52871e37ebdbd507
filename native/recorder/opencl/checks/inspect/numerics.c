/* --numerics: the launches that turn finite inputs into NaN or Inf, and whether those values reach the host. */
#include "record/non_finite.h"
#include "opencl/checks/inspect/inspect.h"

static struct table origins = TABLE("opencl-non-finite", non_finite, 256);

static bool is_unwritten(const void *bytes, size_t width, size_t index) {
    if (!guard_enabled() && !ocl_marks_unwritten()) return false;
    uint32_t fill = ocl_marks_unwritten() ? UNWRITTEN_WORD : UINT32_MAX;
    return width == 2 ? ((const uint16_t *)bytes)[index] == fill >> 16
                      : ((const uint32_t *)bytes)[index * width / 4] == fill;
}

static struct floats floats_in(const void *bytes, uint64_t size, size_t width) {
    return (struct floats){bytes, size / width, width, false, is_unwritten};
}

struct inputs {
    bool are_finite;
    uint32_t origin; /* the earliest row that their non-finite values came from, or 0 for the host */
};

static void scan_input(const struct ocl_span *span, struct inputs *inputs, struct non_finite *found) {
    struct floats floats = floats_in(span->before, span->end - span->start, span->float_width);
    struct input_summary input = summarise_input(&floats);
    found->has_unwritten_input |= input.has_unwritten && (!span->is_writable || span->writer.call);
    if (span->writer.call && span->argument < COUNT(found->lowest))
        found->lowest[span->argument] = input.lowest, found->highest[span->argument] = input.highest;
    uint32_t origin = span->root->non_finite.origin;
    if (!input.is_finite && origin && (!inputs->origin || origin < inputs->origin)) inputs->origin = origin;
    inputs->are_finite &= input.is_finite;
}

static uint32_t add_origin(const struct non_finite *found, const struct launch *launch) {
    static struct map rows_by_output;
    uint64_t key = (uint64_t)launch->kernel << 32 | found->argument;
    struct non_finite *row = map_get(&rows_by_output, key);
    if (!row && map_put(&rows_by_output, key, row = table_add(&origins))) {
        *row = *found;
        ocl_keep_launch(launch);
    }
    return row ? table_number(&origins, row) : 0;
}

static void scan_output(const struct ocl_span *span, const struct inputs *inputs, struct non_finite found,
                        const struct launch *launch) {
    struct floats before = floats_in(span->before, span->end - span->start, span->float_width);
    found.argument = span->argument;
    struct byte_span bad = count_non_finite(&before, span->after, &found);
    struct ocl_non_finite held = {0, span->start + bad.start, span->start + bad.end};
    recorder_lock();
    struct ocl_non_finite *known = &span->root->non_finite;
    held.origin = !found.nans && !found.infinities ? known->origin
                  : inputs->are_finite             ? add_origin(&found, launch)
                                                   : inputs->origin;
    if (bad.end) *known = held;
    else if (span->start <= known->start && known->end <= span->end) *known = (struct ocl_non_finite){0};
    recorder_unlock();
}

void ocl_trace_non_finite(struct ocl_inspection *inspection, const struct ocl_request *request) {
    struct non_finite found = {.launch = request->launch.number};
    for (size_t i = 0; i < COUNT(found.lowest); i++) found.lowest[i] = INFINITY, found.highest[i] = -INFINITY;
    struct inputs inputs = {.are_finite = true};
    bool is_typed = true;
    for (const struct ocl_argument *argument = request->kernel->arguments;
         argument < request->kernel->arguments + request->kernel->count; argument++) {
        is_typed &= argument->address_space && argument->kind != SHARED_POINTER && argument->kind != OTHER_OBJECT;
        if (argument->kind != VALUE || !argument->float_width) continue;
        struct floats value = floats_in(argument->value, argument->size, argument->float_width);
        for (size_t i = 0; i < value.count; i++) inputs.are_finite &= isfinite(float_at(&value, i)) != 0;
    }
    struct ocl_span *end = inspection->spans + inspection->count;
    for (struct ocl_span *span = inspection->spans; span < end; span++)
        if (span->float_width && span->before) scan_input(span, &inputs, &found);
    if (!is_typed)
        report_unwatched(
            "NaN and Inf from OpenCL kernels that use images or shared virtual memory, or have no argument types");
    else if (!inputs.are_finite && !inputs.origin)
        report_unwatched("NaN and Inf from OpenCL launches that the host had given some");
    inputs.are_finite &= is_typed;
    for (struct ocl_span *span = inspection->spans; span < end; span++)
        if (span->float_width && span->after) scan_output(span, &inputs, found, &request->launch);
}

void ocl_note_read_back(handle memory, uint64_t offset, uint64_t size) {
    struct ocl_buffer *buffer = ocl_hold_buffer(memory);
    if (!buffer) return;
    struct site site = python_site();
    recorder_lock();
    const struct ocl_non_finite *held = &buffer->root->non_finite;
    uint64_t start = buffer->origin + offset, end = start + (size < buffer->size ? size : buffer->size);
    struct non_finite *row =
        held->origin && held->origin <= table_length(&origins) ? table_row(&origins, held->origin) : NULL;
    if (row && !row->reached_host && held->start < end && start < held->end)
        row->reached_host = true, SET_SITE(row, site);
    ocl_drop_buffer_locked(buffer);
    recorder_unlock();
}

/* --numerics: the launches that turn finite inputs into NaN or Inf, and whether those values reach the host. */
#include "record/non_finite.h"
#include "opencl/checks/inspect/inspect.h"

static struct table origins = TABLE("opencl-non-finite", non_finite, 256);

/* Whether the element still holds what we fill new buffers with. */
static bool is_unwritten(const void *bytes, size_t width, size_t index) {
    if (!guard_enabled() && !ocl_marks_unwritten()) return false;
    uint32_t fill = ocl_marks_unwritten() ? UNWRITTEN_WORD : UINT32_MAX;
    return width == 2 ? ((const uint16_t *)bytes)[index] == fill >> 16
                      : ((const uint32_t *)bytes)[index * width / 4] == fill;
}

struct inputs {
    bool are_finite;
    uint32_t origin; /* the earliest row that their non-finite values came from, or 0 for the host */
};

static void scan_input(const struct ocl_span *span, struct inputs *inputs, struct non_finite *found) {
    size_t width = span->float_width, count = (span->end - span->start) / width;
    double lowest = INFINITY, highest = -INFINITY;
    bool is_finite = true;
    for (size_t i = 0; i < count; i++) {
        double value = value_at(span->before, width, i);
        if (isfinite(value)) lowest = value < lowest ? value : lowest, highest = value > highest ? value : highest;
        else if (!is_unwritten(span->before, width, i)) is_finite = false;
        else found->has_unwritten_input |= !span->is_writable || span->writer.call;
    }
    if (span->writer.call && span->argument < COUNT(found->lowest))
        found->lowest[span->argument] = lowest, found->highest[span->argument] = highest;
    uint32_t origin = span->root->non_finite.origin;
    if (!is_finite && origin && (!inputs->origin || origin < inputs->origin)) inputs->origin = origin;
    inputs->are_finite &= is_finite;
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
    size_t width = span->float_width;
    struct ocl_non_finite held = {.start = UINT64_MAX};
    found.elements = (span->end - span->start) / width, found.argument = span->argument;
    for (size_t i = 0; i < found.elements; i++) {
        double value = value_at(span->after, width, i);
        if (isfinite(value)) continue;
        bool is_new = memcmp((char *)span->after + i * width, (char *)span->before + i * width, width);
        if (!is_new && is_unwritten(span->after, width, i)) continue;
        if (held.start == UINT64_MAX) held.start = span->start + i * width;
        held.end = span->start + (i + 1) * width;
        if (is_new && !found.nans && !found.infinities) found.first = i;
        if (is_new) ++*(isnan(value) ? &found.nans : &found.infinities);
    }
    recorder_lock();
    struct ocl_non_finite *known = &span->root->non_finite;
    held.origin = !found.nans && !found.infinities ? known->origin
                  : inputs->are_finite             ? add_origin(&found, launch)
                                                   : inputs->origin;
    if (held.end) *known = held;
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
        for (size_t i = 0;
             argument->kind == VALUE && argument->float_width && i < argument->size / argument->float_width; i++)
            inputs.are_finite &= isfinite(value_at(argument->value, argument->float_width, i)) != 0;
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
    struct ocl_buffer *buffer = ocl_settings.numerics ? ocl_hold_buffer(memory) : NULL;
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

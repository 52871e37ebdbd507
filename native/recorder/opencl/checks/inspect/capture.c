/* A launch's files: N.bin for each span, program.bin if there is no source, and launch.json, which
 * platforms/opencl/replay/packing.py reads. */
#include <inttypes.h>

#include "opencl/checks/inspect/inspect.h"

enum { MOST_DEVICES = 64 };

const char *ocl_why_not_capturable(const struct ocl_request *request) {
    for (uint32_t index = 0; index < request->kernel->count; index++) switch (request->kernel->arguments[index].kind) {
            case SHARED_POINTER: return "it uses shared virtual memory";
            case OTHER_OBJECT: return "it uses an image, a pipe or an object of another API";
            case UNSET: return "one of its arguments was not set";
            default: break;
        }
    return NULL;
}

static void describe_argument(FILE *text, struct ocl_inspection *inspection, const struct ocl_argument *argument) {
    fprintf(text, "{\"kind\": %d, \"size\": %" PRIu64, argument->kind,
            argument->buffer ? argument->buffer->size : argument->size);
    if (argument->kind == BUFFER) {
        const struct ocl_span *span = ocl_span_of(inspection, argument);
        fprintf(text, ", \"span\": %td, \"offset\": %" PRIu64 ", \"write_only\": %s", span - inspection->spans,
                argument->buffer->origin - span->start, argument->buffer->flags & CL_MEM_WRITE_ONLY ? "true" : "false");
    }
    fputs(", \"value\": \"", text);
    for (size_t at = 0; argument->kind == VALUE && at < argument->size; at++)
        fprintf(text, "%02x", ((uint8_t *)argument->value)[at]);
    fputs("\"}", text);
}

static void describe(FILE *text, struct ocl_inspection *inspection, const struct ocl_request *request) {
    const struct launch *launch = &request->launch;
    fprintf(text, "{\"device\": %d, \"offset\": [", launch->device);
    for (uint32_t axis = 0; axis < (launch->flags & 3); axis++)
        fprintf(text, "%s%zu", axis ? ", " : "", request->offset ? request->offset[axis] : 0);
    fputs("], \"arguments\": [", text);
    for (uint32_t index = 0; index < request->kernel->count; index++) {
        if (index) fputs(", ", text);
        describe_argument(text, inspection, &request->kernel->arguments[index]);
    }
    fputs("], \"spans\": [", text);
    for (const struct ocl_span *span = inspection->spans; span < inspection->spans + inspection->count; span++)
        fprintf(text,
                "%s{\"call\": %u, \"kernel\": %u, \"launch\": %" PRIu64
                ", \"file\": %u, \"line\": %u, \"is_marked\": %s}",
                span == inspection->spans ? "" : ", ", span->writer.call, span->writer.kernel, span->writer.launch,
                span->writer.site.file, span->writer.site.line,
                span->root->flags & (CL_MEM_COPY_HOST_PTR | CL_MEM_USE_HOST_PTR) ? "false" : "true");
    fputs("]}\n", text);
}

static void write_binary(uint32_t number, const struct ocl_request *request) {
    handle program = request->kernel->program, devices[MOST_DEVICES] = {0};
    size_t sizes[MOST_DEVICES] = {0}, count = 0, chosen = 0;
    void *binaries[MOST_DEVICES] = {0};
    if (!QUERY(cl.GetProgramInfo, devices, program, CL_PROGRAM_DEVICES) ||
        !QUERY(cl.GetProgramInfo, sizes, program, CL_PROGRAM_BINARY_SIZES))
        return;
    bool has_room = true;
    for (; count < MOST_DEVICES && devices[count]; count++) {
        has_room &= (binaries[count] = malloc(sizes[count] + 1)) != NULL;
        if (devices[count] == request->device) chosen = count;
    }
    if (has_room && !cl.GetProgramInfo(program, CL_PROGRAM_BINARIES, count * sizeof *binaries, binaries, NULL))
        capture_write(number, "program.bin", binaries[chosen], sizes[chosen]);
    while (count) free(binaries[--count]);
}

static void write_span(uint32_t number, const struct ocl_inspection *inspection, uint32_t i, const char *suffix,
                       const void *bytes) {
    char name[32];
    snprintf(name, sizeof name, "%u%s.bin", i, suffix);
    capture_write(number, name, bytes, inspection->spans[i].end - inspection->spans[i].start);
}

uint32_t ocl_write_capture(struct ocl_inspection *inspection, const struct ocl_request *request) {
    uint64_t bytes = 0;
    for (uint32_t i = 0; i < inspection->count; i++) bytes += inspection->spans[i].end - inspection->spans[i].start;
    char *description = NULL;
    size_t size = 0;
    FILE *text = open_memstream(&description, &size);
    if (!text) return 0;
    describe(text, inspection, request);
    uint32_t number = fclose(text) ? 0 : capture_open(&request->launch, bytes);
    capture_write(number, "launch.json", description, size);
    free(description);
    for (uint32_t i = 0; i < inspection->count; i++) write_span(number, inspection, i, "", inspection->spans[i].before);
    if (!request->kernel->has_source) write_binary(number, request);
    return number;
}

static bool launch_again(const struct ocl_inspection *inspection, const struct ocl_request *request) {
    for (const struct ocl_span *span = inspection->spans; span < inspection->spans + inspection->count; span++)
        if (span->after && !ocl_write_span(request, span, span->before)) return false;
    const struct launch *launch = &request->launch;
    const size_t global[] = {launch->grid[0], launch->grid[1], launch->grid[2]},
                 local[] = {launch->block[0], launch->block[1], launch->block[2]};
    return !cl.EnqueueNDRangeKernel(request->queue, request->kernel->kernel, launch->flags & 3, request->offset, global,
                                    local[0] ? local : NULL, 0, NULL, NULL) &&
           !cl.Finish(request->queue);
}

void ocl_repeat_launch(struct ocl_inspection *inspection, const struct ocl_request *request) {
    for (uint32_t i = 0; i < inspection->count; i++)
        if (inspection->spans[i].is_writable && !inspection->spans[i].after) return; /* it could not be put back */
    void **second = calloc(inspection->count + 1, sizeof *second);
    if (!second) return;
    bool ran = launch_again(inspection, request), differs = false;
    for (uint32_t i = 0; i < inspection->count; i++) {
        const struct ocl_span *span = &inspection->spans[i];
        size_t size = span->end - span->start;
        if (!span->after) continue;
        second[i] = ran ? ocl_read_span(request, span) : NULL;
        if (second[i] && !memcmp(span->after, second[i], size)) continue;
        differs |= second[i] && results_differ(span->after, second[i], size);
        ocl_write_span(request, span, span->after); /* the program goes on with its own launch's result */
    }
    uint32_t number = differs ? ocl_write_capture(inspection, request) : 0;
    for (uint32_t i = 0; i < inspection->count; i++) {
        if (number && second[i]) write_span(number, inspection, i, "-first", inspection->spans[i].after);
        if (number && second[i]) write_span(number, inspection, i, "-second", second[i]);
        free(second[i]);
    }
    capture_set(number, CAPTURE_DIFFERED);
    free(second);
}

/* Looking at a launch's buffers before and after it runs, for captures and --numerics, which make the host wait,
 * and for --trace, which does not. */
#pragma once

#include "opencl/checks/check.h"

/* The bytes of one or more arguments. Arguments that overlap share a span. */
struct ocl_span {
    struct ocl_buffer *root;
    uint64_t start, end; /* within the root */
    uint32_t argument; /* the first in it */
    uint8_t float_width;
    bool is_writable;
    struct ocl_writer writer;
    void *before, *after; /* NULL if not read */
};

struct ocl_inspection {
    bool captures;
    uint32_t capture; /* its number, once it is open */
    unsigned faults_before;
    uint64_t started;
    uint32_t count;
    struct ocl_span spans[];
};

/* spans.c */
/* A new inspection with the kernel's spans, which the caller frees, or NULL. */
struct ocl_inspection *ocl_find_spans(const struct ocl_kernel *kernel);
/* The span's bytes as they are now, which the caller frees, or NULL. */
void *ocl_read_span(const struct ocl_request *request, const struct ocl_span *span);
bool ocl_write_span(const struct ocl_request *request, const struct ocl_span *span, const void *bytes);
/* The span that holds a BUFFER argument. */
struct ocl_span *ocl_span_of(struct ocl_inspection *inspection, const struct ocl_argument *argument);

/* capture.c */
/* Why the launch cannot be captured, or NULL. */
const char *ocl_why_not_capturable(const struct ocl_request *request);
uint32_t ocl_write_capture(struct ocl_inspection *inspection, const struct ocl_request *request);
/* Runs the launch again on the same inputs, and captures it if the results differ. */
void ocl_repeat_launch(struct ocl_inspection *inspection, const struct ocl_request *request);

/* numerics.c */
void ocl_trace_non_finite(struct ocl_inspection *inspection, const struct ocl_request *request);
/* The host reads these bytes of a buffer. */
void ocl_note_read_back(handle memory, uint64_t offset, uint64_t size);

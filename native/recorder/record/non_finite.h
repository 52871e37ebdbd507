/* --numerics for kernels, on any API: a launch that turned finite inputs into NaN or Inf. */
#pragma once

#include <math.h>

#include "record/python.h"

/* The first such launch of each kernel and output. */
ROW(non_finite,
    uint64_t launch;
    uint64_t nans;
    uint64_t infinities;
    uint64_t first; /* the element's index within the argument's buffer */
    uint64_t elements;
    double lowest[16]; /* of each of the first arguments, where it is a floating-point buffer that was written */
    double highest[16];
    uint32_t argument;
    uint32_t has_unwritten_input;
    uint32_t reached_host;
    SITE_FIELDS /* of the read */
);

/* An array of floating-point values, 2, 4 or 8 bytes wide, as it was before a launch. */
struct floats {
    const void *bytes;
    size_t count, width;
    bool is_bfloat16;
    /* Whether an element still holds what we fill new buffers with. */
    bool (*is_unwritten)(const void *bytes, size_t width, size_t index);
};

double float_at(const struct floats *floats, size_t index);

struct input_summary {
    double lowest, highest;
    bool is_finite, has_unwritten;
} summarise_input(const struct floats *input);

/* Counts the NaN and Inf that the launch wrote into `found`. Returns the span of all, in bytes; `end` is 0 for none. */
struct byte_span {
    uint64_t start, end;
} count_non_finite(const struct floats *before, const void *after, struct non_finite *found);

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

static inline double half_value(uint16_t bits) {
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    double size = exponent == 31 ? (fraction ? NAN : INFINITY) : (exponent ? (fraction + 1024.0) * (1 << (exponent - 1)) : fraction) / (1 << 24);
    return bits >> 15 ? -size : size;
}

/* An element of an array of IEEE values that are 2, 4 or 8 bytes wide. */
static inline double value_at(const void *bytes, size_t width, size_t index) {
    return width == 4 ? ((const float *)bytes)[index] : width == 8 ? ((const double *)bytes)[index] : half_value(((const uint16_t *)bytes)[index]);
}

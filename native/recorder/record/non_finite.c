#include "record/non_finite.h"

static double half_value(uint16_t bits) {
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    double size = exponent == 31 ? (fraction ? NAN : INFINITY)
                                 : (exponent ? (fraction + 1024.0) * (1 << (exponent - 1)) : fraction) / (1 << 24);
    return bits >> 15 ? -size : size;
}

double float_at(const struct floats *floats, size_t index) {
    if (floats->width == 8) return ((const double *)floats->bytes)[index];
    if (floats->width == 4) return ((const float *)floats->bytes)[index];
    uint16_t bits = ((const uint16_t *)floats->bytes)[index];
    if (!floats->is_bfloat16) return half_value(bits);
    float value;
    memcpy(&value, &(uint32_t){(uint32_t)bits << 16}, sizeof value);
    return value;
}

struct input_summary summarise_input(const struct floats *input) {
    struct input_summary summary = {INFINITY, -INFINITY, true, false};
    for (size_t i = 0; i < input->count; i++) {
        double value = float_at(input, i);
        if (isfinite(value)) {
            if (value < summary.lowest) summary.lowest = value;
            if (value > summary.highest) summary.highest = value;
        } else if (input->is_unwritten(input->bytes, input->width, i)) summary.has_unwritten = true;
        else summary.is_finite = false;
    }
    return summary;
}

struct byte_span count_non_finite(const struct floats *before, const void *after, struct non_finite *found) {
    struct floats output = *before;
    struct byte_span span = {0};
    size_t width = output.width;
    output.bytes = after, found->elements = output.count;
    for (size_t i = 0; i < output.count; i++) {
        double value = float_at(&output, i);
        if (isfinite(value)) continue;
        bool is_new = memcmp((const char *)after + i * width, (const char *)before->bytes + i * width, width);
        if (!is_new && output.is_unwritten(after, width, i)) continue;
        if (!span.end) span.start = i * width;
        span.end = (i + 1) * width;
        if (is_new && !found->nans && !found->infinities) found->first = i;
        if (is_new) ++*(isnan(value) ? &found->nans : &found->infinities);
    }
    return span;
}

/* Two results of one launch. Nothing says what type their values have, so a difference is excused if any
 * floating-point format makes it small, or if the same words stand in another order, as atomics leave them. */
#include <math.h>

#include "record/capture.h"

static const struct format {
    unsigned bytes, exponent_bits, fraction_bits;
    double tolerance;
} formats[] = {{4, 8, 23, 1e-3}, {8, 11, 52, 1e-12}, {2, 5, 10, 5e-3}, {2, 8, 7, 3e-2}};

static uint64_t word_at(const void *bytes, size_t offset, unsigned size) {
    uint64_t word = 0;
    memcpy(&word, (const char *)bytes + offset, size);
    return word;
}

/* NaN for what no sum of ordinary numbers gives. Small integers are subnormal in every format. */
static double value_of(uint64_t word, const struct format *format) {
    uint64_t fraction = word & ((UINT64_C(1) << format->fraction_bits) - 1);
    int64_t top = (1 << format->exponent_bits) - 1, exponent = word >> format->fraction_bits & top;
    if (exponent == top || (!exponent && fraction)) return NAN;
    if (!exponent) return 0;
    uint64_t wide = word >> (format->bytes * 8 - 1) << 63 | (uint64_t)(exponent - top / 2 + 1023) << 52 |
                    fraction << (52 - format->fraction_bits);
    double value;
    memcpy(&value, &wide, sizeof value);
    return value;
}

/* Half of a counter, or of a 32-bit float that holds a whole number, passes for a 16-bit float. Its word does not. */
static bool is_half_of_a_word(const void *first, const void *second, size_t at, size_t size) {
    size_t start = at / 4 * 4;
    if (start + 4 > size) return false;
    uint32_t one = word_at(first, start, 4), other = word_at(second, start, 4);
    return (uint16_t)((one >> 16) + 1) <= 0x400 || !((one | other) & 0xFF);
}

/* A sum that cancels keeps the error of its terms, so a value is also judged against the others that changed. */
static bool differ_by_rounding(const void *first, const void *second, size_t size, const struct format *format) {
    double total = 0, count = 0, in_words = 0;
    for (int judging = 0; judging < 2; judging++)
        for (size_t at = 0; at + format->bytes <= size; at += format->bytes) {
            uint64_t one = word_at(first, at, format->bytes), other = word_at(second, at, format->bytes);
            if (one == other) continue;
            double a = value_of(one, format), b = value_of(other, format);
            if (isnan(a) || isnan(b)) return false;
            if (!judging)
                total += fabs(a), count++, in_words += format->bytes == 2 && is_half_of_a_word(first, second, at, size);
            else if (fabs(a - b) > format->tolerance * (fabs(a) + total / count)) return false;
        }
    size_t whole = size - size % format->bytes;
    return in_words < count && !memcmp((const char *)first + whole, (const char *)second + whole, size - whole);
}

static uint64_t sum_of_words(const void *bytes, size_t size) {
    uint64_t sum = 0;
    for (size_t at = 0; at < size; at += 4) {
        uint64_t word = (word_at(bytes, at, size - at < 4 ? size - at : 4) + 1) * UINT64_C(0x9E3779B97F4A7C15);
        sum += (word ^ word >> 29) * UINT64_C(0xBF58476D1CE4E5B9);
    }
    return sum;
}

bool results_differ(const void *first, const void *second, size_t size) {
    if (!memcmp(first, second, size)) return false;
    for (size_t i = 0; i < COUNT(formats); i++)
        if (differ_by_rounding(first, second, size, &formats[i])) return false;
    return sum_of_words(first, size) != sum_of_words(second, size);
}

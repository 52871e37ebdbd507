/* What a trace keeps of one buffer of one launch. native/fingerprint/digest.c computes it, outside the recorder.
 * Traces store digests, so their meaning must not change. */
#pragma once

#include <stdint.h>

/* What a buffer is declared to hold. Only floating-point values can differ by rounding. */
enum contents { HOLDS_UNKNOWN, HOLDS_EXACT, HOLDS_FLOAT16, HOLDS_BFLOAT16, HOLDS_FLOAT32, HOLDS_FLOAT64 };

/* All but `before` are 0 for a buffer that the launch cannot write. A word is 4 bytes. */
#define DIGEST_FIELDS \
    uint64_t before; /* hashes */ \
    uint64_t after; \
    uint64_t unordered; /* of `after`, whatever the order of its words */ \
    uint64_t changes; /* of the words that the launch changed, and their places */ \
    uint64_t changed_words; \
    double sketch[4]; /* of `after`, as numbers of `float_bytes` each */ \
    double squares; \
    uint32_t float_bytes; /* 0 if there is no sketch */ \
    uint32_t left_out; /* of the sketch: NaN, infinite or huge */

struct digest {
    DIGEST_FIELDS
};

/* Both copies are padded with zeros to a multiple of 8 bytes. `after` may be NULL. */
typedef void digest_function(const void *before, const void *after, uint64_t size, enum contents contents,
                             struct digest *digest);

/* The inner loops of `firstfault compare`, in plain C11.
 *
 * Nothing here keeps state or allocates, so the caller runs one chunk on each of its threads.
 * comparison/native.py mirrors the two structures.
 */
#include <math.h>
#include <stdint.h>
#include <string.h>

#ifdef _WIN32
#define EXPORT __declspec(dllexport)
#else
#define EXPORT __attribute__((visibility("default")))
#endif

#ifdef __GNUC__
#define INLINE static inline __attribute__((always_inline))
#else
#define INLINE static inline
#endif

#if defined(__GNUC__) && defined(__x86_64__)
#define WIDE __attribute__((target("avx2")))
#define HAS_WIDE __builtin_cpu_supports("avx2")
#define WIDEST __attribute__((target("avx512f,avx512bw,avx512vl,avx512dq")))
#define HAS_WIDEST (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq"))
#else
#define WIDE
#define HAS_WIDE 0
#define WIDEST
#define HAS_WIDEST 0
#endif

/* Values a step. Both inputs and the flags stay in the first-level cache. */
enum { BLOCK = 1024 };

enum { ABSOLUTE_ERROR, RELATIVE_ERROR, ULP_ERROR, NON_FINITE, MEASURES };

struct limits {
    double rtol, atol;
    double smallest_normal; /* of the type whose steps are counted, which may be narrower than the data's */
    uint64_t steps; /* allowed distance, in steps of the data's own type */
};

struct tally {
    uint64_t wrong, unequal;
    /* The greatest of each measure: among the wrong values or, if none is wrong, among all. They only rank values. */
    uint64_t worst[MEASURES], worst_at[MEASURES];
};

INLINE uint64_t little_endian(const uint8_t *b) {
    return (uint64_t)b[0] | (uint64_t)b[1] << 8 | (uint64_t)b[2] << 16 | (uint64_t)b[3] << 24 | (uint64_t)b[4] << 32 |
           (uint64_t)b[5] << 40 | (uint64_t)b[6] << 48 | (uint64_t)b[7] << 56;
}

/* Eight flags of 0 or 1 become one byte, the first in the lowest bit. */
INLINE void pack(const uint8_t *flags, uint8_t *bits, size_t bytes) {
    for (size_t i = 0; i < bytes; i++)
        bits[i] = (uint8_t)(little_endian(flags + 8 * i) * UINT64_C(0x0102040810204080) >> 56);
}

#define REAL float
#define WORD uint32_t
#define FRACTION_BITS 23
#define ABS fabsf
#define NAME(name) name##_float32
#include "scan.h"

#define REAL double
#define WORD uint64_t
#define FRACTION_BITS 52
#define ABS fabs
#define NAME(name) name##_float64
#include "scan.h"

INLINE uint64_t ones(uint64_t x) {
    x -= x >> 1 & UINT64_C(0x5555555555555555);
    x = (x & UINT64_C(0x3333333333333333)) + (x >> 2 & UINT64_C(0x3333333333333333));
    return ((x + (x >> 4)) & UINT64_C(0x0f0f0f0f0f0f0f0f)) * UINT64_C(0x0101010101010101) >> 56;
}

/* Replaces each of the rising `ranks` by the position of the set bit of that rank. `bits` is whole 8-byte words. */
EXPORT void select_bits(const uint8_t *bits, size_t words, int64_t *ranks, size_t count) {
    uint64_t seen = 0;
    size_t next = 0;
    for (size_t w = 0; w < words && next < count; w++) {
        uint64_t word = little_endian(bits + 8 * w), after = seen + ones(word);
        for (; next < count && (uint64_t)ranks[next] < after; next++) {
            for (; seen < (uint64_t)ranks[next]; seen++) word &= word - 1;
            ranks[next] = (int64_t)(64 * w + ones(~word & (word - 1))); /* the zeros below the lowest bit */
        }
        seen = after;
    }
}

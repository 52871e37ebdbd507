/* The host's pass over a tensor. */

#include "fingerprint.h"

#include <limits.h> /* defines __GLIBC__ */

/* Chunks whose sums are kept in float32, before they are added to the totals in float64. */
enum { STRETCH = 4096 };

#if defined(__x86_64__) && defined(__GLIBC__) /* musl cannot choose between versions of a function */
__attribute__((target_clones("avx2", "default")))
#endif
static void summarise(const char *data, const struct layout *layout, struct summary *out) {
    u64 chunks = (layout->count + LANES - 1) / LANES;
    double sketch[LANES] = {0}, squares = 0, sum = 0;
    struct exact exact = {0};
    for (u64 first = 0; first < chunks; first += STRETCH) {
        struct sums sums[LANES] = {0};
        for (u64 chunk = first; chunk < chunks && chunk < first + STRETCH; chunk++)
            add_chunk(layout, data, chunk, &sums[rotation(chunk)], &exact);
        for (int turn = 0; turn < LANES; turn++) {
            EACH_LANE sketch[(lane + turn) % LANES] += sums[turn].sketch[lane];
            squares += sums[turn].squares;
            sum += sums[turn].sum;
        }
    }
    EACH_LANE out->sketch[lane] = (float)sketch[lane];
    out->hash = exact.hash;
    out->squares = (float)squares;
    out->sum = (float)sum;
    out->peak = exact.peak;
    out->left_out = exact.left_out;
    __atomic_store_n(&out->count, layout->count, __ATOMIC_RELEASE);
}

__attribute__((visibility("default"))) void firstfault_fingerprint(const char *data, const struct layout *layout,
                                                                   struct summary *out) {
    summarise(data, layout, out);
}

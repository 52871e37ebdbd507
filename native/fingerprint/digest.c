/* The digest of a launch's buffer, for `run --trace` on OpenCL and CUDA programs with no framework. */
#include "../recorder/record/digest.h"

#include "fingerprint.h"

void firstfault_fingerprint(const char *data, const struct layout *layout, struct summary *out);

static struct summary summarise(const void *bytes, uint64_t size, enum type type, u32 width) {
    struct summary summary = {0};
    u64 count = (size + width - 1) / width;
    firstfault_fingerprint(bytes, &(struct layout){count, type, width, 1, .size = {count}, .stride = {width}},
                           &summary);
    return summary;
}

/* Integers, read as floats, are tiny or huge. */
static int looks_like_floats(const struct summary *summary) { return !summary->left_out && summary->squares > 0; }

/* `summary` is of the bytes as float32. */
static void add_sketch(struct digest *digest, const void *bytes, uint64_t size, enum contents declared,
                       struct summary summary) {
    enum contents contents = declared ?: looks_like_floats(&summary) ? HOLDS_FLOAT32 : HOLDS_FLOAT64;
    u32 width = contents == HOLDS_FLOAT64 ? 8 : contents == HOLDS_FLOAT32 ? 4 : 2;
    enum type type = contents == HOLDS_FLOAT64 ? FLOAT64 : contents == HOLDS_FLOAT16 ? FLOAT16 : BFLOAT16;
    if (contents != HOLDS_FLOAT32) summary = summarise(bytes, size, type, width);
    if (declared == HOLDS_UNKNOWN && !looks_like_floats(&summary)) return;
    digest->float_bytes = width, digest->squares = summary.squares, digest->left_out = summary.left_out;
    EACH_LANE digest->sketch[lane % (sizeof digest->sketch / sizeof *digest->sketch)] += summary.sketch[lane];
}

static uint64_t mixed(uint64_t value) {
    value = (value + 1) * UINT64_C(0x9E3779B97F4A7C15);
    return (value ^ value >> 29) * UINT64_C(0xBF58476D1CE4E5B9);
}

__attribute__((visibility("default"))) digest_function firstfault_digest;

void firstfault_digest(const void *before, const void *after, uint64_t size, enum contents contents,
                       struct digest *digest) {
    *digest = (struct digest){.before = summarise(before, size, FLOAT32, 4).hash};
    if (!after) return;
    struct summary summary = summarise(after, size, FLOAT32, 4);
    digest->after = summary.hash;
    if (contents != HOLDS_EXACT) add_sketch(digest, after, size, contents, summary);
    const u32 *old = before, *new = after;
    uint64_t unordered = 0, changes = 0, changed_words = 0;
    for (uint64_t at = 0; at * 4 < size; at++) {
        unordered += mixed(new[at]);
        if (new[at] != old[at]) changes += mixed(at << 32 | new[at]), changed_words++;
    }
    digest->unordered = unordered, digest->changes = changes, digest->changed_words = changed_words;
}

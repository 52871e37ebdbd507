/* Summarises a tensor in one pass. The host (native/fingerprint) and the GPU (fingerprint.cu) both compile this file,
 * so equal values give equal hashes on both. Traces store these summaries: any change needs a new trace version.
 *
 * Elements are taken in row-major order, whatever the strides, in chunks of 16. Each gets an odd pseudo-random weight
 * from its position. The hash is the sum of weight * bits, in wrapping integers, so the order of summation does not
 * matter. The sketch is a CountSketch: the weight's top bit is the sign. Floats are widened to float32 first, so a
 * lossless cast keeps the hash. */

#ifdef __CUDACC__
#define INLINE static __device__ __forceinline__
#define EACH_LANE _Pragma("unroll") for (int lane = 0; lane < LANES; lane++)
#define ROLLED _Pragma("unroll 1")
#else
#define INLINE static inline __attribute__((always_inline))
#define EACH_LANE for (int lane = 0; lane < LANES; lane++)
#define ROLLED
#endif

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

enum { LANES = 16, MOST_AXES = 8, PERIOD = 256 };
enum type { FLOAT32, BFLOAT16, FLOAT16, FLOAT64, UINT8, INT8, INT16, INT32, INT64 };

/* 1e15. Larger values, such as masks, would overflow the squares. */
#define LARGEST_SKETCHED 0x58635fa9u

struct layout {
    u64 count;
    u32 type, width, axes, unused;
    u64 size[MOST_AXES], stride[MOST_AXES]; /* innermost first; strides in bytes */
};

struct summary {
    u64 hash;
    float sketch[LANES];
    float squares, sum;
    u32 peak; /* the bits of the largest magnitude, with NaN above infinity */
    u32 left_out; /* of the sketch and the sums: NaN, infinite or huge */
    u64 count; /* written last: the summary is complete once this is not 0 */
};

/* The float sums of some chunks that share a rotation. */
struct sums {
    float sketch[LANES], squares, sum;
};

struct exact {
    u64 hash;
    u32 peak, left_out;
};

INLINE float as_float(u32 bits) {
    union {
        u32 bits;
        float value;
    } both = {bits};
    return both.value;
}

INLINE u32 as_bits(float value) {
    union {
        float value;
        u32 bits;
    } both = {value};
    return both.bits;
}

INLINE u32 widen_half(u16 half) {
#ifdef __CUDACC__
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(half));
    return as_bits(value);
#else
    u32 rest = half & 0x7fffu, normal = (rest << 13) + (rest >= 0x7c00u ? 0x70000000u : 0x38000000u);
    return (u32)(half & 0x8000u) << 16 | (rest < 0x400u ? as_bits((float)rest * 0x1p-24f) : normal);
#endif
}

INLINE u32 scramble(u32 x) {
    x = (x ^ x >> 16) * 0x85ebca6bu;
    x = (x ^ x >> 13) * 0xc2b2ae35u;
    return x ^ x >> 16;
}

/* A chunk's lane goes to bucket (lane + rotation) % LANES, so that one column is spread over the buckets. */
INLINE u32 rotation(u64 chunk) { return ((u32)chunk + ((u32)chunk % PERIOD >> 4)) % LANES; }

/* Returns an element's offset in bytes, and sets `run` to how many elements its row has from there on. */
INLINE u64 locate(const struct layout *layout, u64 index, u64 *run) {
    u64 offset = 0;
    *run = layout->size[0] - index;
    ROLLED for (u32 axis = 0; axis + 1 < layout->axes; axis++) {
        u64 outer = index / layout->size[axis], within = index - outer * layout->size[axis];
        if (axis == 0) *run = layout->size[0] - within;
        offset += within * layout->stride[axis];
        index = outer;
    }
    return offset + index * layout->stride[layout->axes - 1];
}

#define CHUNK_OF(item) struct __attribute__((aligned(16), may_alias)) { item at[LANES]; }
typedef CHUNK_OF(u8) chunk8;
typedef CHUNK_OF(u16) chunk16;
typedef CHUNK_OF(u32) chunk32;
typedef CHUNK_OF(u64) chunk64;

/* Returns the chunk's elements side by side: where they are, or gathered into `spare` and padded with zeros. */
INLINE const void *gather(const struct layout *layout, const char *data, u64 first, chunk64 *spare) {
    u64 run;
    const char *from = data + locate(layout, first, &run);
    if (run >= LANES && layout->stride[0] == layout->width && (u64)from % 16 == 0) return from;
    ROLLED for (int lane = 0; lane < LANES; lane++, run--, from += layout->stride[0]) {
        int inside = first + lane < layout->count;
        if (inside && run == 0) from = data + locate(layout, first + lane, &run);
        if (layout->width == 4) ((chunk32 *)spare)->at[lane] = inside ? *(const u32 *)from : 0;
        else if (layout->width == 2) ((chunk16 *)spare)->at[lane] = inside ? *(const u16 *)from : 0;
        else if (layout->width == 8) spare->at[lane] = inside ? *(const u64 *)from : 0;
        else ((chunk8 *)spare)->at[lane] = inside ? *(const u8 *)from : 0;
    }
    return spare;
}

INLINE void accumulate(u64 chunk, const u32 *bits, const u32 *hashed, struct sums *sums, struct exact *exact) {
    u32 key = scramble((u32)chunk + 0x9e3779b9u * ((u32)(chunk >> 32) + 1)) | 1;
    EACH_LANE {
        u32 weight = key * (scramble(lane + 1) | 1), magnitude = bits[lane] & 0x7fffffffu;
        u32 kept = magnitude > LARGEST_SKETCHED ? 0 : bits[lane];
        exact->hash += (u64)hashed[lane] * weight;
        exact->peak = magnitude > exact->peak ? magnitude : exact->peak;
        exact->left_out += magnitude > LARGEST_SKETCHED;
        sums->sketch[lane] += as_float(kept ^ (weight & 0x80000000u));
        sums->squares += as_float(kept) * as_float(kept);
        sums->sum += as_float(kept);
    }
}

INLINE void add_chunk(const struct layout *layout, const char *data, u64 chunk, struct sums *sums,
                      struct exact *exact) {
    chunk64 spare;
    const void *from = gather(layout, data, chunk * LANES, &spare);
    u32 bits[LANES], hashed[LANES];
    if (layout->type == FLOAT32) {
        chunk32 items = *(const chunk32 *)from;
        EACH_LANE hashed[lane] = bits[lane] = items.at[lane];
    } else if (layout->type == BFLOAT16) {
        chunk16 items = *(const chunk16 *)from;
        EACH_LANE hashed[lane] = bits[lane] = (u32)items.at[lane] << 16;
    } else if (layout->type == FLOAT16) {
        chunk16 items = *(const chunk16 *)from;
        EACH_LANE hashed[lane] = bits[lane] = widen_half(items.at[lane]);
    } else if (layout->type == FLOAT64) {
        EACH_LANE {
            union {
                u64 bits;
                double value;
            } item = {((const chunk64 *)from)->at[lane]};
            bits[lane] = as_bits((float)item.value);
            hashed[lane] = bits[lane] ^ scramble((u32)item.bits & 0x1fffffffu);
        }
    } else {
        EACH_LANE {
            long long item = layout->type == INT64   ? (long long)((const chunk64 *)from)->at[lane]
                             : layout->type == INT32 ? (int)((const chunk32 *)from)->at[lane]
                             : layout->type == INT16 ? (short)((const chunk16 *)from)->at[lane]
                             : layout->type == INT8  ? (signed char)((const chunk8 *)from)->at[lane]
                                                     : ((const chunk8 *)from)->at[lane];
            bits[lane] = as_bits((float)item);
            hashed[lane] = (u32)item ^ scramble((u32)((u64)item >> 32));
        }
    }
    accumulate(chunk, bits, hashed, sums, exact);
}

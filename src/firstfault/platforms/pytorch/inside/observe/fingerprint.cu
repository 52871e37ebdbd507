/* The GPU's pass over a tensor. It is compiled at run time, after fingerprint.h, with SLOTS and BATCH defined.
 * The last block to finish writes the summary straight into host memory, so the host neither copies nor waits. */

/* Where the blocks of one launch meet. The last one leaves it zeroed. `count` counts the blocks that have come. */
__device__ struct summary meeting[SLOTS];

/* Blocks have PERIOD threads, so that all of a thread's chunks share a rotation. */
INLINE void summarise(const char *data, const struct layout &layout, u32 blocks, volatile struct summary *ring,
                      u64 slot) {
    struct sums sums = {};
    struct exact exact = {};
    u32 thread = threadIdx.x;
    for (u64 chunk = blockIdx.x * PERIOD + thread; chunk * LANES < layout.count; chunk += blocks * PERIOD)
        add_chunk(&layout, data, chunk, &sums, &exact);

    enum { FLOATS = LANES + 2, WARPS = PERIOD / 32 };
    __shared__ float floats[FLOATS][PERIOD + 1];
    __shared__ struct exact exacts[WARPS];
    EACH_LANE floats[(lane + rotation(thread)) % LANES][thread] = sums.sketch[lane];
    floats[LANES][thread] = sums.squares;
    floats[LANES + 1][thread] = sums.sum;
    for (int step = 16; step; step /= 2) {
        exact.hash += __shfl_xor_sync(~0u, exact.hash, step);
        exact.peak = max(exact.peak, __shfl_xor_sync(~0u, exact.peak, step));
        exact.left_out += __shfl_xor_sync(~0u, exact.left_out, step);
    }
    if (thread % 32 == 0) exacts[thread / 32] = exact;
    __syncthreads();
    float total = 0;
    if (thread < FLOATS * 8)
        for (u32 at = thread % 8; at < PERIOD; at += 8) total += floats[thread / 8][at];
    for (int step = 4; step; step /= 2) total += __shfl_xor_sync(~0u, total, step);
    __syncthreads();
    if (thread < FLOATS * 8 && thread % 8 == 0) floats[thread / 8][0] = total;
    __syncthreads();

    /* One warp is left. Its first FLOATS threads each hold a float: the sketch, then the squares and the sum. */
    if (thread >= 32) return;
    total = thread < FLOATS ? floats[thread][0] : 0;
    for (int warp = 1; warp < WARPS && thread == 0; warp++) {
        exact.hash += exacts[warp].hash;
        exact.peak = max(exact.peak, exacts[warp].peak);
        exact.left_out += exacts[warp].left_out;
    }
    if (blocks > 1) {
        struct summary *shared = &meeting[slot];
        float *mine = (float *)((char *)shared + sizeof shared->hash) + thread;
        if (thread < FLOATS) atomicAdd(mine, total);
        if (thread == 0) {
            atomicAdd(&shared->hash, exact.hash);
            atomicMax(&shared->peak, exact.peak);
            atomicAdd(&shared->left_out, exact.left_out);
        }
        __threadfence();
        __syncwarp();
        u64 earlier = thread == 0 ? atomicAdd(&shared->count, 1ull) : 0;
        if (__shfl_sync(~0u, earlier, 0) + 1 < blocks) return;
        __threadfence();
        if (thread < FLOATS) total = atomicExch(mine, 0.0f);
        if (thread == 0) {
            exact.hash = atomicExch(&shared->hash, 0ull);
            exact.peak = atomicExch(&shared->peak, 0u);
            exact.left_out = atomicExch(&shared->left_out, 0u);
            shared->count = 0;
        }
    }
    volatile struct summary *out = &ring[slot];
    if (thread < FLOATS) ((volatile float *)((volatile char *)out + sizeof out->hash))[thread] = total;
    if (thread == 0) out->hash = exact.hash, out->peak = exact.peak, out->left_out = exact.left_out;
    __threadfence_system();
    __syncwarp();
    if (thread == 0) out->count = layout.count;
}

extern "C" __global__ void __launch_bounds__(PERIOD, 4)
    firstfault_fingerprint(const char *data, volatile struct summary *ring, u64 slot, const struct layout layout) {
    summarise(data, layout, gridDim.x, ring, slot);
}

/* Contiguous tensors, such as an optimizer's, with a row of the grid for each. */
struct batch {
    struct {
        const char *data;
        u64 count;
        u32 slot;
        u16 type, width;
    } tensors[BATCH];
};

extern "C" __global__ void __launch_bounds__(PERIOD, 4)
    firstfault_fingerprint_batch(volatile struct summary *ring, const struct batch batch) {
    const auto tensor = batch.tensors[blockIdx.y];
    u32 blocks = (u32)min((u64)gridDim.x, tensor.count / (4 * PERIOD * LANES) + 1);
    const struct layout layout = {tensor.count, tensor.type, tensor.width, 1, 0, {tensor.count}, {tensor.width}};
    if (blockIdx.x < blocks) summarise(tensor.data, layout, blocks, ring, tensor.slot);
}

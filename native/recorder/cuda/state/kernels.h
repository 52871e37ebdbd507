/* What a function handle stands for, and a launch of it as a row of `launches`. Call these unlocked. */
#pragma once

#include "record/records.h"
#include "cuda/state/streams.h"

/* Lives as long as the process. Its row of `kernels` has the parameters as "offset:size offset:size ...". */
struct signature {
    uint32_t kernel;
    uint32_t size; /* of all the parameters */
    uint32_t count;
    struct parameter {
        uint32_t offset, size;
    } parameters[];
};

/* A launch, however it was asked for. */
struct request {
    handle function; /* a CUfunction or a CUkernel */
    uint32_t grid[3], block[3], shared_bytes;
    handle stream;
    void **parameters, **extra;
};

/* Of cuLaunchKernel, or with no `extra` of cuLaunchCooperativeKernel. */
static inline struct request request_of_arguments(const struct call *call, void **extra) {
    const uint64_t *size = call->words + 1;
    return (struct request){ARG(handle, 0), {size[0], size[1], size[2]},     {size[3], size[4], size[5]},
                            size[6],        stream_of(call, ARG(handle, 8)), ARG(void **, 9),
                            extra};
}

/* Of cuLaunchKernelEx. */
static inline struct request request_of_config(const struct call *call, const struct launch_config *config) {
    const uint32_t *grid = config->grid, *block = config->block;
    return (struct request){ARG(handle, 1),       {grid[0], grid[1], grid[2]},     {block[0], block[1], block[2]},
                            config->shared_bytes, stream_of(call, config->stream), ARG(void **, 2),
                            ARG(void **, 3)};
}

static inline struct request request_of_node(const struct kernel_node *node) {
    const uint32_t *grid = node->grid, *block = node->block;
    return (struct request){node->function ?: node->kernel,
                            {grid[0], grid[1], grid[2]},
                            {block[0], block[1], block[2]},
                            node->shared_bytes,
                            NULL,
                            node->parameters,
                            node->extra};
}

/* NULL if the driver doesn't know the handle. */
const struct signature *signature_of(handle function);

/* The arguments in a launch's `extra`, or NULL. */
const void *packed_arguments(void **extra, size_t *size);

/* Fills all of a row but its number, time and result.
 * False if firstfault's own checks make the launch, which is then neither numbered nor recorded. */
bool describe_launch(struct launch *launch, const struct request *request);

/* Records what the driver allows this kernel, to explain why it was refused. */
void note_kernel_limits(const struct launch *launch, handle function);

/* After an unload, the same handles may stand for other kernels. */
void forget_function_handles(void);

/* The same for one handle. Call it locked. */
void forget_function_handle(handle function);

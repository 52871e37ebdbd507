/* What a function handle stands for, and a launch of it as a row of `launches`. Call these unlocked. */
#pragma once

#include "record/records.h"
#include "cuda/driver/driver.h"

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

/* NULL if the driver doesn't know the handle. */
const struct signature *signature_of(handle function);

/* The arguments in a launch's `extra`, or NULL. */
const void *packed_arguments(void **extra, size_t *size);

/* launches.c: makes the real call, between its guard checks, and sets `launch->result`. A graph has no request. */
struct call;
int forward_launch(struct call *call, struct launch *launch, const struct request *request, handle stream);

/* Fills all of a row but its number, time and result.
 * False if firstfault's own checks make the launch, which is then neither numbered nor recorded. */
bool describe_launch(struct launch *launch, const struct request *request);

/* Records what the driver allows this kernel, to explain why it was refused. */
void note_kernel_limits(const struct launch *launch, handle function);

/* After an unload, the same handles may stand for other kernels. */
void forget_function_handles(void);

/* modules.c: the name that the program looked this handle up by, or 0. Call it locked. */
text_id name_at_lookup(handle function);
/* modules.c: what the call that gave this handle makes. Call it locked. */
enum handle_kind { UNKNOWN_HANDLE, FUNCTION_HANDLE, KERNEL_HANDLE } kind_at_lookup(handle function);
/* modules.c: the architectures that its module was built for, as in "sm_80 compute_80", or 0. Call it locked. */
text_id architectures_of(handle function);
/* kernels.c, called locked. */
void forget_function_handle(handle function);

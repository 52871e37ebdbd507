/* Makes the real call, and records it if it fails. Call these unlocked.
 * A binding's variant is the argument that receives the result, or 0 if the result is returned. */
#pragma once

#include "intercept/intercept.h"
#include "opencl/driver/api.h"
#include "record/records.h"

/* Whether this thread has called OpenCL, which a driver's own threads don't. */
extern THREAD_LOCAL bool ocl_is_program_thread;

struct ocl_result {
    uint64_t returned;
    int result;
};
/* Makes the real call, and finds its result whether it is returned or stored. */
struct ocl_result ocl_try(struct call *call);
/* Records the result, if it is a failure. `failure` adds what the handler knows. */
void ocl_note_result(const struct call *call, int result, struct failed_call failure);
struct ocl_result ocl_forward(struct call *call, struct failed_call failure);
#define FORWARD(...) ocl_forward(call, (struct failed_call){__VA_ARGS__})
/* Gives the program the result of a call that we made in its place. */
void ocl_store_result(const struct call *call, int result);
/* Answers a clGet...Info whose last three arguments start at `index`. */
int ocl_answer_info(const struct call *call, int index, const void *value, size_t size);

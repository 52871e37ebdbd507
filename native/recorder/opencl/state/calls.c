#include "opencl/state/calls.h"

#include "opencl/state/pending.h"

THREAD_LOCAL bool ocl_is_program_thread;

void ocl_store_result(const struct call *call, int result) {
    int *wanted = ARG(int *, call->binding->variant);
    if (wanted) *wanted = result;
}

struct ocl_result ocl_try(struct call *call) {
    uint32_t at = call->binding->variant;
    if (!at) {
        uint64_t returned = forward(call);
        return (struct ocl_result){returned, (int)returned};
    }
    int result = 0;
    struct call ours = *call;
    ours.words[at] = (uintptr_t)&result;
    uint64_t returned = forward(&ours);
    ocl_store_result(call, result);
    return (struct ocl_result){returned, result};
}

void ocl_note_result(const struct call *call, int result, struct failed_call failure) {
    if (!result) return;
    failure.api = API_OPENCL, failure.result = result, failure.call = call->binding->name;
    ocl_look_for_late_error(call->binding->name, result);
    record_failure(failure);
}

struct ocl_result ocl_forward(struct call *call, struct failed_call failure) {
    struct ocl_result answer = ocl_try(call);
    ocl_note_result(call, answer.result, failure);
    return answer;
}

int ocl_answer_info(const struct call *call, int index, const void *value, size_t size) {
    void *to = ARG(void *, index + 1);
    size_t *size_to = ARG(size_t *, index + 2);
    if (to && ARG(size_t, index) < size) return CL_INVALID_VALUE;
    if (to) memcpy(to, value, size);
    if (size_to) *size_to = size;
    return 0;
}

/* Making the real call, and recording it if it fails. */
#include "opencl/state/pending.h"

static uint32_t result_index(const struct call *call) { return call->binding->variant >> 8; }

void ocl_store_result(const struct call *call, int result) {
    int *wanted = ARG(int *, result_index(call));
    if (wanted) *wanted = result;
}

struct ocl_result ocl_try(struct call *call) {
    uint32_t at = result_index(call);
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

uint64_t ocl_on_other_call(struct call *call) { return FORWARD(0).returned; }

/* Programs ask each platform for each type of device, so the reader needs to know whether any was found. */
uint64_t ocl_on_find_devices(struct call *call) {
    struct ocl_result answer = FORWARD(0);
    if (!answer.result && !strcmp(call->binding->name, "clGetDeviceIDs") && ARG(uint32_t, 2) && ARG(handle *, 3))
        ocl_device(*ARG(handle *, 3));
    return answer.returned;
}

int ocl_answer_info(const struct call *call, int index, const void *value, size_t size) {
    void *to = ARG(void *, index + 1);
    size_t *size_to = ARG(size_t *, index + 2);
    if (to && ARG(size_t, index) < size) return CL_INVALID_VALUE;
    if (to) memcpy(to, value, size);
    if (size_to) *size_to = size;
    return 0;
}

/* Makes a driver call between the checks' callbacks, records its failure, and gives a kernel fault its error code. */
#undef _FORTIFY_SOURCE /* which defines `vfprintf` in the header */

#include <fcntl.h>
#include <stdarg.h>

#include "cuda/checks/check.h"
#include "intercept/libc.h"

const struct check *cuda_checks[MOST_CHECKS + 1];

void keep_memory_map(void) {
    char path[PATH_MAX], chunk[4096];
    int from = open("/proc/self/maps", O_RDONLY | O_CLOEXEC);
    int to = process_file(path, "maps") ? open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600) : -1;
    for (ssize_t size; to >= 0 && (size = read(from, chunk, sizeof chunk)) > 0 && write(to, chunk, size) == size;) {}
    if (from >= 0) close(from);
    if (to >= 0) close(to);
}

static _Atomic bool kernel_has_faulted, assertion_has_failed;

bool has_seen_kernel_fault(void) { return kernel_has_faulted; }

HIDES(vfprintf)

/* With dumps on, the driver gives a failed device assert some other error code. It still prints the assertion, piece
 * by piece and before any call fails, and that is the only sign of it when no dump is written. */
EXPORT int vfprintf(FILE *stream, const char *format, va_list values) {
    if (format[0] == ']' && !strcmp(format, "] Assertion `%s") &&
        strstr(object_holding(__builtin_return_address(0)), "libcuda"))
        assertion_has_failed = true;
    return NEXT(vfprintf)(stream, format, values);
}

static __attribute__((noinline)) int note_failure(const struct call *call, struct failed_call failure, int result) {
    if (is_kernel_fault(result)) {
        EACH_CHECK(on_fault) check->on_fault();
        if (assertion_has_failed) result = CUDA_ASSERT;
    }
    failure.api = API_CUDA;
    failure.device = current_device();
    failure.result = result;
    failure.call = call->binding->name;
    if (result == CUDA_OUT_OF_MEMORY) note_free_memory(failure.device);
    else failure.size = 0;
    if (record_failure(failure) && is_kernel_fault(result)) {
        kernel_has_faulted = true;
        keep_memory_map();
    }
    return result;
}

int fault_missed_by_wait(bool of_context) {
    int result = CUDA_OK;
    EACH_CHECK(after_wait) result = result ?: check->after_wait(of_context);
    return result;
}

int forward_checked(struct call *call, const struct failed_call *failure) {
    EACH_CHECK(before_call) check->before_call(call);
    int result = forward(call);
    if (call->binding->variant & WAITS && !result)
        result = fault_missed_by_wait(call->binding->variant & WAITS_FOR_CONTEXT);
    EACH_CHECK(collect) check->collect();
    EACH_CHECK(after_call) check->after_call(call, result);
    if (result == CUDA_OK || result == CUDA_NOT_READY) return result;
    return note_failure(call, failure ? *failure : (struct failed_call){0}, result);
}

bool is_node_of_a_check(handle node) {
    bool is_owned = false;
    EACH_CHECK(owns_node) is_owned |= check->owns_node(node);
    return is_owned;
}

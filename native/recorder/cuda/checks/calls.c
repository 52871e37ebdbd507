/* Failing calls, and the error code that a kernel fault gives the program. */
#undef _FORTIFY_SOURCE /* which defines `vfprintf` in the header */

#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "cuda/checks/dump/dumps.h"
#include "cuda/checks/guard/guard.h"
#include "cuda/checks/numerics/numerics.h"
#include "process/journal.h"

/* The process's mappings tell a host pointer from a wild one. */
void keep_memory_map(void) {
    char path[PATH_MAX], chunk[4096];
    int from = open("/proc/self/maps", O_RDONLY | O_CLOEXEC);
    int to = process_file(path, "maps") ? open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600) : -1;
    for (ssize_t size; to >= 0 && (size = read(from, chunk, sizeof chunk)) > 0 && write(to, chunk, size) == size;) {
    }
    if (from >= 0) close(from);
    if (to >= 0) close(to);
}

static _Atomic bool kernel_has_faulted, assertion_has_failed;

bool is_kernel_fault(int result) { return result == 700 || result == 702 || result == 710 || (result >= 714 && result <= 719); }

bool context_is_lost(void) { return kernel_has_faulted || dump_has_begun(); }

HIDES(vfprintf)

/* With dumps on, the driver gives a failed device assert some other error code. It still prints the assertion, piece
 * by piece and before any call fails, and that is the only sign of it when no dump is written. */
EXPORT int vfprintf(FILE *stream, const char *format, va_list values) {
    if (format[0] == ']' && !strcmp(format, "] Assertion `%s") && strstr(object_holding(__builtin_return_address(0)), "libcuda"))
        assertion_has_failed = true;
    return NEXT(vfprintf)(stream, format, values);
}

int forward_checked(struct call *call, struct failed_call failure) {
    if (call->binding->variant & SETTLES_GUARDS) flush_guards();
    int result = forward(call);
    if (call->binding->variant & WAITS && !result) result = fence_after_wait(call->binding->variant & WAITS_FOR_CONTEXT);
    collect_overruns();
    if (call->binding->variant & READS_BACK && !result) note_read_back(call->words[1], call->words[2]);
    if (result == CUDA_OK || result == CUDA_NOT_READY) return result;
    if (is_kernel_fault(result)) {
        note_dump_ended();
        if (assertion_has_failed) result = CUDA_ASSERT;
    }
    failure.api = API_CUDA;
    failure.device = current_device();
    failure.result = result;
    failure.call = call->binding->name;
    if (result == CUDA_OUT_OF_MEMORY)
        note_free_memory(failure.device);
    else
        failure.size = 0;
    if (record_failure(failure) && is_kernel_fault(result)) {
        kernel_has_faulted = true;
        keep_memory_map();
    }
    return result;
}

uint64_t on_other_call(struct call *call) { return FORWARD(0); }

/* The PoCL 3.0 that the [opencl] extra installs can build nothing on a processor that is newer than its compiler,
 * such as AMD's Zen 5: it asks the compiler for the target "generic", which is not one. It has no setting for the
 * target, so we replace that name in its record of the device with the one that later versions choose. */
#include <sys/uio.h>

#include "opencl/driver/api.h"

enum { RECORD_WORDS = 256 }; /* the name lies well within these */

/* Fails instead of faulting. */
static bool peek(void *to, const void *from, size_t size) {
    return process_vm_readv(getpid(), &(struct iovec){to, size}, 1, &(struct iovec){(void *)from, size}, 1, 0) ==
           (ssize_t)size;
}

/* It must be the target of the built-in library that PoCL picks by the same features. */
static const char *target(void) {
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx512f")) return "skylake-avx512";
    if (__builtin_cpu_supports("avx2")) return "haswell";
#endif
    return NULL;
}

/* Exported for our own processes that use a device without being watched. */
EXPORT bool firstfault_mend_pocl(handle device) {
    static const char unknown[] = "generic";
    char version[64] = "", name[256] = "", found[sizeof unknown];
    if (!target() || !device || !ocl_load() || !QUERY(cl.GetDeviceInfo, version, device, CL_DRIVER_VERSION) ||
        strcmp(version, "3.0-rc2") || !QUERY(cl.GetDeviceInfo, name, device, CL_DEVICE_NAME) ||
        strncmp(name, "pthread", 7))
        return false;
    char **record = device, *word;
    for (size_t i = 0; i < RECORD_WORDS && peek(&word, &record[i], sizeof word); i++)
        if (peek(found, word, sizeof found) && !memcmp(found, unknown, sizeof found) && (word = strdup(target()))) {
            record[i] = word;
            report_unwatched("the program without firstfault, as PoCL 3.0 then builds nothing on this processor");
            return true;
        }
    return false;
}

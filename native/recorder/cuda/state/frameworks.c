#include "cuda/state/frameworks.h"

#include <link.h>

static int is_framework(struct dl_phdr_info *object, size_t size, void *unused) {
    (void)size, (void)unused;
    /* XLA's autotuner holds a stream with a kernel that spins until later launches are queued. A check that waited
     * for that kernel would stall it. */
    static const char *const marks[] = {"libc10_cuda", "/cupy/", "/jaxlib/", "xla_cuda_plugin", "libtensorflow"};
    for (size_t i = 0; i < sizeof marks / sizeof *marks; i++)
        if (strstr(object->dlpi_name, marks[i])) return true;
    return false;
}

bool has_framework(void) {
    static _Atomic int found = -1;
    if (found < 0) found = dl_iterate_phdr(is_framework, NULL);
    return found;
}

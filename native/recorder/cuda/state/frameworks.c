#include "cuda/state/frameworks.h"

#include <link.h>

static int is_framework(struct dl_phdr_info *object, size_t size, void *unused) {
    (void)size, (void)unused;
    return strstr(object->dlpi_name, "libc10_cuda") || strstr(object->dlpi_name, "/cupy/");
}

bool has_framework(void) {
    static _Atomic int found = -1;
    if (found < 0) found = dl_iterate_phdr(is_framework, NULL);
    return found;
}

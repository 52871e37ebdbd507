#include "cuda/driver/driver.h"

#include <dlfcn.h>

#include "base/symbols.h"

static struct driver functions;

static int not_supported(void) { return 801; }

static void *resolve(void *library, const char *name) {
    void *function = library ? lookup_in(library, name) : NULL;
    return function ? function : (void *)not_supported;
}

static void resolve_all(void) {
    /* Only hooks come here, so the program has loaded it already. */
    void *library = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
#define RESOLVE(name, ...) functions.name = resolve(library, #name);
    DRIVER_FUNCTIONS(RESOLVE)
    dlerror();
}

const struct driver *driver(void) {
    ONCE(resolve_all);
    return &functions;
}

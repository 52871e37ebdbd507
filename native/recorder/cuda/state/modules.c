/* Loaded modules and libraries, and which of them each function handle came from. */
#include <stdlib.h>

#include "base/map.h"
#include "cuda/hooks/hooks.h"
#include "cuda/driver/images.h"
#include "cuda/state/kernels.h"

struct module {
    text_id architectures;
    struct origin *origins;
};

/* A handle that was got from a module: a function, or a library's CUmodule. */
struct origin {
    handle handle;
    struct module *module;
    text_id name;
    enum handle_kind kind;
    struct origin *next;
};

static struct map modules_by_handle, origins_by_handle;

static struct origin *origin_of(handle derived) { return map_get(&origins_by_handle, (uintptr_t)derived); }

static struct module *module_of(handle any) {
    struct module *module = map_get(&modules_by_handle, (uintptr_t)any);
    return module || !origin_of(any) ? module : origin_of(any)->module;
}

text_id name_at_lookup(handle function) { return origin_of(function) ? origin_of(function)->name : 0; }

enum handle_kind kind_at_lookup(handle function) { return origin_of(function) ? origin_of(function)->kind : UNKNOWN_HANDLE; }

text_id architectures_of(handle function) { return module_of(function) ? module_of(function)->architectures : 0; }

static void forget_module(handle loaded) {
    struct module *module = map_remove(&modules_by_handle, (uintptr_t)loaded);
    while (module && module->origins) {
        struct origin *origin = module->origins;
        module->origins = origin->next;
        if (origin_of(origin->handle) == origin) map_remove(&origins_by_handle, (uintptr_t)origin->handle);
        free(origin);
    }
    free(module);
}

static int load(struct call *call, const void *image) {
    char architectures[256];
    list_architectures(image, architectures, sizeof architectures);
    int result = FORWARD(.detail = architectures);
    struct module *module = result ? NULL : calloc(1, sizeof *module);
    if (!module) return result;
    handle loaded = *ARG(handle *, 0);
    recorder_lock();
    forget_module(loaded); /* one that went with its context */
    module->architectures = intern(architectures);
    map_put(&modules_by_handle, (uintptr_t)loaded, module);
    recorder_unlock();
    return result;
}

uint64_t on_load(struct call *call) { return load(call, ARG(const void *, 1)); }

uint64_t on_load_file(struct call *call) { return load(call, NULL); }

uint64_t on_unload(struct call *call) {
    recorder_lock();
    forget_module(ARG(handle, 0));
    recorder_unlock();
    int result = FORWARD(0);
    forget_function_handles();
    return result;
}

/* For calls of the form (&derived, source, ...). With lazy loading, a wrong architecture shows up here. */
static int derive(struct call *call, const char *name, enum handle_kind kind) {
    handle source = ARG(handle, 1);
    recorder_lock();
    if (!name && name_at_lookup(source)) name = text_of(name_at_lookup(source));
    const char *architectures = text_of(architectures_of(source));
    recorder_unlock();
    int result = FORWARD(.subject = name, .detail = architectures);
    if (result) return result;

    handle derived = *ARG(handle *, 0);
    recorder_lock();
    struct origin found = {derived, module_of(source), intern(name), kind, NULL}, *known = origin_of(derived), *origin;
    /* Older runtimes load their modules through a private table. */
    static struct module unseen_module;
    if (!found.module) found.module = &unseen_module;
    bool is_new = !known || known->module != found.module || known->name != found.name || known->kind != kind;
    if (is_new && (origin = malloc(sizeof *origin))) {
        found.next = found.module->origins;
        *origin = found;
        map_put(&origins_by_handle, (uintptr_t)derived, found.module->origins = origin);
        forget_function_handle(derived);
    }
    recorder_unlock();
    return result;
}

uint64_t on_get_function(struct call *call) { return derive(call, ARG(const char *, 2), FUNCTION_HANDLE); }

uint64_t on_get_kernel(struct call *call) { return derive(call, ARG(const char *, 2), KERNEL_HANDLE); }

uint64_t on_convert_handle(struct call *call) { return derive(call, NULL, FUNCTION_HANDLE); }

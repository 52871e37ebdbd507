#include "cuda/state/modules.h"

#include "base/map.h"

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

enum handle_kind kind_at_lookup(handle function) {
    return origin_of(function) ? origin_of(function)->kind : UNKNOWN_HANDLE;
}

text_id architectures_of(handle function) { return module_of(function) ? module_of(function)->architectures : 0; }

void forget_module(handle loaded) {
    struct module *module = map_remove(&modules_by_handle, (uintptr_t)loaded);
    while (module && module->origins) {
        struct origin *origin = module->origins;
        module->origins = origin->next;
        if (origin_of(origin->handle) == origin) map_remove(&origins_by_handle, (uintptr_t)origin->handle);
        free(origin);
    }
    free(module);
}

void add_module(handle loaded, const char *architectures) {
    struct module *module = calloc(1, sizeof *module);
    if (!module) return;
    forget_module(loaded); /* one that went with its context */
    module->architectures = intern(architectures);
    map_put(&modules_by_handle, (uintptr_t)loaded, module);
}

bool add_derived_handle(handle derived, handle source, const char *name, enum handle_kind kind) {
    struct origin found = {derived, module_of(source), intern(name), kind, NULL}, *known = origin_of(derived), *origin;
    /* Older runtimes load their modules through a private table. */
    static struct module unseen_module;
    if (!found.module) found.module = &unseen_module;
    bool is_new = !known || known->module != found.module || known->name != found.name || known->kind != kind;
    if (!is_new || !(origin = malloc(sizeof *origin))) return false;
    found.next = found.module->origins;
    *origin = found;
    map_put(&origins_by_handle, (uintptr_t)derived, found.module->origins = origin);
    return true;
}

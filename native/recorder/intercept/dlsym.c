/* Our dlsym, through which runtimes and ctypes reach a driver.
 *
 * Sanitizers and allocators call dlsym before they are ready themselves, so the path for any other name
 * calls nothing but the real one. */
#include <dlfcn.h>

#include "intercept/intercept.h"

#define NOT_OURS ((void *)-1)

extern const struct interface *const __start_firstfault_interfaces[] __attribute__((weak, visibility("hidden")));
extern const struct interface *const __stop_firstfault_interfaces[] __attribute__((weak, visibility("hidden")));

/* As in cuInit, nvrtcCompileProgram and ncclSend. */
static bool continues_api_name(const char *rest) {
    return (rest[0] >= 'A' && rest[0] <= 'Z') || (rest[0] == 'r' && rest[1] == 't' && rest[2] == 'c') ||
           (rest[-2] == 'n' && rest[-1] == 'c' && rest[0] == 'c' && rest[1] == 'l');
}

static const struct interface *interface_of(const char *name) {
    for (const struct interface *const *at = __start_firstfault_interfaces; at < __stop_firstfault_interfaces; at++)
        if (name[0] == (*at)->prefix[0] && name[1] == (*at)->prefix[1] && continues_api_name(name + 2)) return *at;
    return NULL;
}

void choose_handlers(struct binding *binding) { interface_of(binding->name)->choose(binding); }

static __attribute__((noinline)) void *intercepted(const struct interface *interface, void *library, const char *name) {
    struct binding binding = {.real = next_dlsym(library, name)};
    if (!binding.real) return NOT_OURS;
    bool exported_by_us = is_in_recorder(binding.real);
    /* A program that probes for an absent API must not find our export. This look-up fails, and sets dlerror. */
    if (exported_by_us && !(binding.real = find_real(name))) return lookup_in(RTLD_NEXT, name);
    if (interface->replace) return interface->replace(name, binding.real);
    snprintf(binding.name, sizeof binding.name, "%s", name);
    if (run_folder()) interface->choose(&binding);
    return binding.handler || exported_by_us ? substitute(&binding) : NOT_OURS;
}

static bool is_hidden(void *library, const char *name, const void *caller) {
    for (const struct interface *const *at = __start_firstfault_interfaces; at < __stop_firstfault_interfaces; at++)
        if ((*at)->hides && (*at)->hides(library, name, caller)) return true;
    return false;
}

EXPORT void *dlsym(void *library, const char *name) {
    if (!next_dlsym) find_dlsym();
    if (library != RTLD_NEXT && is_hidden(library, name, __builtin_return_address(0))) return NULL;
    const struct interface *interface = library == RTLD_NEXT ? NULL : interface_of(name);
    void *found = interface ? intercepted(interface, library, name) : NOT_OURS;
    if (found != NOT_OURS) return found;
    return next_dlsym(library, name); /* a tail call: see CMakeLists.txt */
}

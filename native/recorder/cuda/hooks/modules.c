/* Loading modules and libraries, and getting functions from them. */
#include "cuda/driver/images.h"
#include "cuda/hooks/hooks.h"
#include "cuda/state/modules.h"

static int load(struct call *call, const void *image) {
    char architectures[256];
    list_architectures(image, architectures, sizeof architectures);
    int result = FORWARD(.detail = architectures);
    if (result) return result;
    recorder_lock();
    add_module(*ARG(handle *, 0), architectures);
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
    if (add_derived_handle(derived, source, name, kind)) forget_function_handle(derived);
    recorder_unlock();
    return result;
}

uint64_t on_get_function(struct call *call) { return derive(call, ARG(const char *, 2), FUNCTION_HANDLE); }

uint64_t on_get_kernel(struct call *call) { return derive(call, ARG(const char *, 2), KERNEL_HANDLE); }

uint64_t on_convert_handle(struct call *call) { return derive(call, NULL, FUNCTION_HANDLE); }

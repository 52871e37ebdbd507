/* Turns line information on for what NVRTC compiles, when `diagnose` asks. It changes no instruction. */
#include <dlfcn.h>
#include <execinfo.h>

#include "intercept/intercept.h"

/* NVIDIA's libraries compile kernels of their own, and cuDNN cannot build its plans if the options change. */
static bool is_for_a_library(void) {
    void *frames[12];
    for (int i = backtrace(frames, COUNT(frames)); i--;)
        if (strstr(object_holding(frames[i]), "/libcu")) return true;
    return false;
}

/* nvrtcCompileProgram(program, count, options) */
static uint64_t on_compile(struct call *call) {
    if (is_for_a_library()) return forward(call);
    int count = ARG(int, 1);
    const char **given = ARG(const char **, 2), **options = count < 0 ? NULL : calloc(count + 1, sizeof *options);
    bool has_lines = false;
    for (int i = 0; options && i < count; i++) {
        options[i] = given[i];
        has_lines |= strstr(given[i], "lineinfo") || strstr(given[i], "line-info") ||
                     strstr(given[i], "device-debug") || !strcmp(given[i], "-G");
    }
    if (options && !has_lines) {
        options[count] = "--generate-line-info";
        call->words[1] = count + 1, call->words[2] = (uintptr_t)options;
    }
    uint64_t result = forward(call);
    free(options);
    return result;
}

static void choose(struct binding *binding) {
    if (!strcmp(binding->name, "nvrtcCompileProgram") && getenv("FIRSTFAULT_LINE_INFO")) binding->handler = on_compile;
}

static const struct interface nvrtc = {"nv", .choose = choose};
INTERFACE(nvrtc);

/* For code that is linked to NVRTC. A process may hold two versions of it, and the caller's own is the one it means. */
EXPORT int nvrtcCompileProgram(void *program, int count, const char *const *options) {
    enum { INTERNAL_ERROR = 11 };
    void *caller = dlopen(object_holding(__builtin_return_address(0)), RTLD_LAZY | RTLD_NOLOAD);
    struct binding binding = {.real = caller ? lookup_in(caller, __func__) : NULL, .name = "nvrtcCompileProgram"};
    if (caller) dlclose(caller);
    if (!binding.real || is_in_recorder(binding.real)) binding.real = find_real(__func__);
    if (!binding.real) return INTERNAL_ERROR;
    choose(&binding);
    struct call call = {&binding, {(uintptr_t)program, count, (uintptr_t)options}, 0};
    return binding.handler ? binding.handler(&call) : forward(&call);
}

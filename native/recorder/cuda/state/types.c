#include "cuda/state/types.h"

#include <dlfcn.h>

#include "base/map.h"

static char *demangled(const char *symbol) {
    static char *(*_Atomic demangle)(const char *, char *, size_t *, int *);
    if (!demangle) {
        void *library = dlopen("libstdc++.so.6", RTLD_LAZY);
        demangle = library ? lookup_in(library, "__cxa_demangle") : NULL;
        dlerror();
    }
    return demangle && !strncmp(symbol, "_Z", 2) ? demangle(symbol, NULL, NULL, NULL) : NULL;
}

static bool take_ending(char *text, const char *ending) {
    size_t length = strlen(text), cut = strlen(ending);
    bool ends = length >= cut && !strcmp(text + length - cut, ending);
    if (ends) text[length - cut] = '\0';
    return ends;
}

/* False for a type that may hold floating-point values where we can't see them. */
static bool read_type(char *type, struct declared *declared) {
    /* clang-format off */
    static const struct {
        const char *name;
        enum element element;
    } known[] = {{"float", FLOAT}, {"float2", FLOAT}, {"float4", FLOAT}, {"double", DOUBLE}, {"double2", DOUBLE},
                 {"__half", HALF}, {"__half2", HALF}, {"__nv_bfloat16", BRAIN_HALF}, {"__nv_bfloat162", BRAIN_HALF},
                 {"bool", NOT_FLOAT},  {"char", NOT_FLOAT}, {"short", NOT_FLOAT}, {"int", NOT_FLOAT}, {"long", NOT_FLOAT},
                 {"long long", NOT_FLOAT}, {"dim3", NOT_FLOAT}};
    /* clang-format on */
    take_ending(type, " restrict");
    declared->is_pointer = take_ending(type, "*");
    take_ending(type, " volatile");
    declared->is_constant = take_ending(type, " const");
    if (strstr(type, "signed ")) type = strchr(type, ' ') + 1;
    for (size_t i = 0; i < COUNT(known); i++)
        if (!strcmp(type, known[i].name)) return declared->element = known[i].element, true;
    return false;
}

/* Reads the last bracketed list, from its end. */
static struct typing *parse(char *name, uint32_t count) {
    struct typing *typing =
        name && take_ending(name, ")") ? calloc(1, sizeof *typing + count * sizeof *typing->arguments) : NULL;
    if (!typing) return NULL;
    typing->is_complete = true;
    int depth = 0;
    for (char *at = name + strlen(name); count && at-- > name;) {
        depth += (*at == ')' || *at == '>') - (*at == '(' || *at == '<');
        if (depth > 0 || (depth == 0 && *at != ',')) continue;
        typing->is_complete &= read_type(at + 1 + (*at == ','), &typing->arguments[--count]);
        *at = '\0';
        if (depth < 0) break;
    }
    if (count) free(typing);
    return count ? NULL : typing;
}

const struct typing *typing_of(const struct signature *signature) {
    static struct map by_kernel;
    static struct typing none;
    recorder_lock();
    struct typing *typing = map_get(&by_kernel, signature->kernel);
    const char *symbol = text_of(kernel_row(signature->kernel)->name);
    recorder_unlock();
    if (!typing) {
        char *name = demangled(symbol);
        if (!(typing = parse(name, signature->count))) typing = &none;
        free(name);
        recorder_lock();
        map_put(&by_kernel, signature->kernel, typing);
        recorder_unlock();
    }
    return typing == &none ? NULL : typing;
}

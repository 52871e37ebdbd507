#include "base/symbols.h"

#include <dlfcn.h>
#include <link.h>

#include "base/recorder.h"

static lookup_function *libc_dlsym;
lookup_function *next_dlsym;

#pragma weak dlvsym /* musl has none */

/* Reads musl's own symbol table, since any other way to ask for dlsym leads back to ours. */
static void *dlsym_of_musl(void) {
    Dl_info libc;
    if (!dladdr(dladdr, &libc)) return NULL;
    char *base = libc.dli_fbase;
    const ElfW(Phdr) *segment = (void *)(base + ((ElfW(Ehdr) *)base)->e_phoff);
    while (segment->p_type != PT_DYNAMIC) segment++;
    const ElfW(Sym) *symbol = NULL;
    const char *names = NULL;
    for (const ElfW(Dyn) *entry = (void *)(base + segment->p_vaddr); entry->d_tag; entry++) {
        if (entry->d_tag == DT_SYMTAB) symbol = (void *)(base + entry->d_un.d_ptr);
        if (entry->d_tag == DT_STRTAB) names = base + entry->d_un.d_ptr;
    }
    while (strcmp(names + symbol->st_name, "dlsym")) symbol++;
    return base + symbol->st_value;
}

__attribute__((noinline)) void find_dlsym(void) {
    if (!dlvsym) libc_dlsym = dlsym_of_musl();
    static const char *const versions[] = {"GLIBC_2.2.5", "GLIBC_2.17", "GLIBC_2.34"};
    for (size_t i = 0; !libc_dlsym && i < COUNT(versions); i++) libc_dlsym = dlvsym(RTLD_NEXT, "dlsym", versions[i]);
    /* A library preloaded after us may hook it too. */
    next_dlsym = libc_dlsym(RTLD_NEXT, "dlsym");
}

/* Never a tail call, so that RTLD_NEXT means the object after this one. */
void *lookup_in(void *library, const char *name) {
    if (!next_dlsym) find_dlsym();
    void *volatile found = libc_dlsym(library, name);
    return found;
}

void *lookup_next(const char *name, const char *version) {
    void *found = lookup_in(RTLD_NEXT, name);
    if (!version || !dlvsym) return found;
    void *wanted = dlvsym(RTLD_NEXT, name, version);
    if (!wanted) dlerror();
    /* Another preloaded library's hook has no version, and keeps its turn. */
    return wanted && object_holding(wanted) == object_holding(found) ? wanted : found;
}

const char *object_holding(const void *address) {
    Dl_info object;
    return dladdr(address, &object) && object.dli_fname ? object.dli_fname : "";
}

bool is_in_recorder(const void *address) { return object_holding(address) == object_holding(&next_dlsym); }

struct loaded_object {
    size_t skip;
    char path[PATH_MAX];
};

static int copy_path(struct dl_phdr_info *object, size_t size, void *data) {
    (void)size;
    struct loaded_object *wanted = data;
    return wanted->skip-- == 0 && snprintf(wanted->path, sizeof wanted->path, "%s", object->dlpi_name) >= 0;
}

void *find_real(const char *name) {
    void *real = lookup_in(RTLD_NEXT, name);
    /* A Python extension's libraries are outside the global scope, and a wheel renames its own. They are
     * opened after each walk, since opening one inside it can deadlock. */
    struct loaded_object object;
    for (size_t index = 1; !real && (object.skip = index, dl_iterate_phdr(copy_path, &object)); index++) {
        void *library = dlopen(object.path, RTLD_LAZY | RTLD_NOLOAD);
        if (!library) continue;
        real = lookup_in(library, name);
        if (real && is_in_recorder(real)) real = NULL;
        /* The library that we will keep calling stays open. */
        if (!real) dlclose(library);
    }
    dlerror();
    return real;
}

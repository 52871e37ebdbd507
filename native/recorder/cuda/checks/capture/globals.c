/* The names of an image's __device__ and __constant__ variables. The driver can look one up, but cannot list them. */
#include <ctype.h>
#include <dlfcn.h>
#include <elf.h>

#include "cuda/checks/capture/capture.h"
#include "cuda/driver/images.h"

enum { LZ4_FLAG = 0x2000, ZSTD_FLAG = 0x8000, CUDA_OBJECT = 13, MOST_GLOBALS = 1024 };

/* The compiler's own strings, tag objects and virtual tables: loading the image sets them, as they must be. */
static bool is_the_compilers(const char *name) {
    static const char *const starts[] = {"$", ".", "__unnamed_", "_ZTV", "__nv_", "__cudart_", "_$_"};
    for (size_t i = 0; i < COUNT(starts); i++)
        if (!strncmp(name, starts[i], strlen(starts[i]))) return true;
    return strstr(name, "_INTERNAL_") && (strstr(name, "4cuda") || strstr(name, "6thrust") || strstr(name, "4cute"));
}

static void add(struct image *image, const char *start, size_t length) {
    size_t count = 0;
    while (image->globals[count]) count++;
    char *name = strndup(start, length);
    if (name && length && !is_the_compilers(name) && !strpbrk(name, "\"\\")) {
        if (count < MOST_GLOBALS) {
            image->globals[count] = name;
            return;
        }
        image->globals_unknown = true;
    }
    free(name);
}

static void list_in_cubin(struct image *image, const char *code, size_t size) {
    Elf64_Ehdr header;
    Elf64_Shdr table, strings;
    memcpy(&header, code, sizeof header);
    if (header.e_shoff > size || header.e_shnum > (size - header.e_shoff) / sizeof table) return;
    for (size_t i = 0; i < header.e_shnum; i++) {
        memcpy(&table, code + header.e_shoff + i * sizeof table, sizeof table);
        if (table.sh_type != SHT_SYMTAB || table.sh_link >= header.e_shnum || table.sh_offset + table.sh_size > size)
            continue;
        memcpy(&strings, code + header.e_shoff + table.sh_link * sizeof table, sizeof table);
        Elf64_Sym symbol;
        for (size_t at = 0; at + sizeof symbol <= table.sh_size; at += sizeof symbol) {
            memcpy(&symbol, code + table.sh_offset + at, sizeof symbol);
            size_t type = ELF64_ST_TYPE(symbol.st_info), name = strings.sh_offset + symbol.st_name;
            if ((type == STT_OBJECT || type == CUDA_OBJECT) && symbol.st_shndx && symbol.st_size && name < size)
                add(image, code + name, strnlen(code + name, size - name));
        }
    }
}

/* As in ".visible .global .align 4 .b8 table[400];". */
static void list_in_ptx(struct image *image, const char *code, size_t size) {
    for (const char *line = code, *end = code + strnlen(code, size), *next; line < end; line = next + 1) {
        if (!(next = memchr(line, '\n', end - line))) next = end;
        bool is_variable = false;
        const char *at = line;
        while (at < next) {
            while (at < next && isspace((unsigned char)*at)) at++;
            if (at == next || (*at != '.' && !isdigit((unsigned char)*at))) break;
            is_variable |= next - at > 8 && (!strncmp(at, ".global ", 8) || !strncmp(at, ".const ", 7));
            while (at < next && !isspace((unsigned char)*at)) at++;
        }
        size_t length = 0;
        while (at + length < next && (isalnum((unsigned char)at[length]) || strchr("_$", at[length]))) length++;
        if (is_variable && !memmem(line, at - line, ".param", 6)) add(image, at, length);
    }
}

static void list_in(struct image *image, const char *code, size_t size) {
    if (size > sizeof(Elf64_Ehdr) && !memcmp(code, ELFMAG, SELFMAG)) list_in_cubin(image, code, size);
    else list_in_ptx(image, code, size);
}

static void *function_in(const char *library, const char *name) {
    void *loaded = dlopen(library, RTLD_LAZY | RTLD_LOCAL), *function = loaded ? lookup_in(loaded, name) : NULL;
    dlerror();
    return function;
}

static bool unpack(char *to, const struct fat_entry *entry, const char *from) {
    if (entry->flags & ZSTD_FLAG) {
        size_t (*zstd)(void *, size_t, const void *, size_t) = function_in("libzstd.so.1", "ZSTD_decompress");
        return zstd && zstd(to, entry->unpacked_size, from, entry->packed_size) <= entry->unpacked_size;
    }
    int (*lz4)(const char *, char *, int, int) = function_in("liblz4.so.1", "LZ4_decompress_safe");
    return lz4 && lz4(from, to, entry->packed_size, entry->unpacked_size) > 0;
}

void list_globals(struct image *image, int device) {
    if (image->globals || !(image->globals = calloc(MOST_GLOBALS + 1, sizeof *image->globals))) return;
    int major = 0, minor = 0;
    driver()->cuDeviceGetAttribute(&major, 75, device);
    driver()->cuDeviceGetAttribute(&minor, 76, device);
    struct fat_entry entry;
    const char *code = fat_entry_for(image->bytes, major * 10 + minor, &entry);
    if (!code) {
        list_in(image, image->bytes, image->size);
    } else if (!(entry.flags & (LZ4_FLAG | ZSTD_FLAG))) {
        list_in(image, code, entry.code_size);
    } else {
        char *unpacked = calloc(1, entry.unpacked_size + 1);
        if (unpacked && unpack(unpacked, &entry, code)) list_in(image, unpacked, entry.unpacked_size);
        else image->globals_unknown = true;
        free(unpacked);
    }
}

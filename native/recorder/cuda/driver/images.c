#include "cuda/driver/images.h"

#include <elf.h>

/* nvcc wraps a pointer to the fat binary in this. */
struct wrapper {
    uint32_t magic, version;
    const void *fat_binary;
};

struct fat_header {
    uint32_t magic;
    uint16_t version, header_size;
    uint64_t entries_size;
};

enum { PTX_ENTRY = 1, CUBIN_ENTRY = 2 };

/* An image may be PTX of any length, so this reads no further than a terminator. */
static bool starts_with(const void *image, const char *magic) { return !strncmp(image, magic, 4); }

static const void *unwrapped(const void *image) {
    return starts_with(image, "\xB1\x43\x62\x46") ? ((const struct wrapper *)image)->fat_binary : image;
}

static bool is_fat(const void *image) { return starts_with(image, "\x50\xED\x55\xBA"); }

/* Returns the code of the entry at `*at`, and steps past it. */
static const char *next_entry(const void *image, uint64_t *at, struct fat_entry *entry) {
    struct fat_header header;
    memcpy(&header, image, sizeof header);
    if (*at + sizeof *entry > header.entries_size) return NULL;
    const char *start = (const char *)image + header.header_size + *at;
    memcpy(entry, start, sizeof *entry);
    if (entry->header_size < sizeof *entry || entry->code_size > header.entries_size) return NULL;
    *at += entry->header_size + entry->code_size;
    return start + entry->header_size;
}

const char *fat_entry_for(const void *image, unsigned architecture, struct fat_entry *best) {
    const char *found = NULL, *code;
    unsigned best_score = 0;
    struct fat_entry entry;
    for (uint64_t at = 0; is_fat(image) && (code = next_entry(image, &at, &entry));) {
        bool is_native = entry.kind == CUBIN_ENTRY && entry.architecture / 10 == architecture / 10;
        unsigned score = entry.architecture + 1000 * is_native;
        if ((is_native || entry.kind == PTX_ENTRY) && entry.architecture <= architecture && score > best_score)
            found = code, *best = entry, best_score = score;
    }
    return found;
}

static size_t larger(size_t one, size_t other) { return one > other ? one : other; }

static size_t cubin_size(const char *image) {
    Elf64_Ehdr header;
    Elf64_Shdr section;
    memcpy(&header, image, sizeof header);
    size_t size =
        larger(header.e_shoff + header.e_shnum * sizeof section, header.e_phoff + header.e_phnum * header.e_phentsize);
    for (size_t i = 0; i < header.e_shnum; i++) {
        memcpy(&section, image + header.e_shoff + i * sizeof section, sizeof section);
        /* NVIDIA's own section types include some that take no room in the file. */
        if (section.sh_type == SHT_PROGBITS) size = larger(size, section.sh_offset + section.sh_size);
    }
    return size;
}

const void *image_bytes(const void *image, size_t *size) {
    image = unwrapped(image);
    if (is_fat(image)) {
        struct fat_header header;
        memcpy(&header, image, sizeof header);
        *size = header.header_size + header.entries_size;
    } else {
        *size = starts_with(image, ELFMAG) ? cubin_size(image) : strlen(image) + 1;
    }
    return image;
}

static void add(char *list, size_t size, const char *kind, unsigned architecture) {
    size_t length = strlen(list);
    snprintf(list + length, size - length, "%s%s_%u", length ? " " : "", kind, architecture);
}

void list_architectures(const void *image, char *list, size_t size) {
    list[0] = '\0';
    if (!image || !(image = unwrapped(image))) return;
    if (is_fat(image)) {
        struct fat_entry entry;
        for (uint64_t at = 0; next_entry(image, &at, &entry);) {
            if (entry.kind == CUBIN_ENTRY) add(list, size, "sm", entry.architecture);
            if (entry.kind == PTX_ENTRY) add(list, size, "compute", entry.architecture);
        }
    } else if (starts_with(image, ELFMAG)) {
        Elf64_Ehdr header;
        memcpy(&header, image, sizeof header);
        add(list, size, "sm", header.e_flags >> (header.e_ident[EI_ABIVERSION] >= 8 ? 8 : 0) & 0xFF);
    } else {
        const char *target = memmem(image, strnlen(image, 4096), ".target sm_", strlen(".target sm_"));
        if (target) add(list, size, "compute", atoi(target + strlen(".target sm_")));
    }
}

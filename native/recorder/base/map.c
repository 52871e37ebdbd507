#include "base/map.h"

struct map_entry {
    uint64_t key;
    void *value; /* NULL marks a free entry */
};

static struct map *used_maps;

static size_t home(const struct map *map, uint64_t key) { return (key * 0x9E3779B97F4A7C15u >> 32) & (map->size - 1); }

static struct map_entry *find(const struct map *map, uint64_t key) {
    size_t at = home(map, key);
    while (map->entries[at].value && map->entries[at].key != key) at = (at + 1) & (map->size - 1);
    return &map->entries[at];
}

static bool grow(struct map *map) {
    struct map old = *map;
    size_t size = old.size ? old.size * 2 : 64;
    struct map_entry *entries = calloc(size, sizeof *entries);
    if (!entries) return false;
    map->entries = entries;
    map->size = size;
    if (!old.size) {
        map->next = used_maps;
        used_maps = map;
    }
    for (size_t at = 0; at < old.size; at++)
        if (old.entries[at].value) *find(map, old.entries[at].key) = old.entries[at];
    free(old.entries);
    return true;
}

void *map_get(const struct map *map, uint64_t key) { return map->size ? find(map, key)->value : NULL; }

bool map_put(struct map *map, uint64_t key, void *value) {
    if (!value || (map->used * 2 >= map->size && !grow(map))) return false;
    struct map_entry *entry = find(map, key);
    map->used += !entry->value;
    *entry = (struct map_entry){key, value};
    return true;
}

void *map_remove(struct map *map, uint64_t key) {
    void *value = map_get(map, key);
    if (!value) return NULL;
    /* Close the gap by moving later entries back, so that endless churn leaves no tombstones. */
    size_t mask = map->size - 1, gap = find(map, key) - map->entries;
    for (size_t at = (gap + 1) & mask; map->entries[at].value; at = (at + 1) & mask) {
        if (((at - home(map, map->entries[at].key)) & mask) < ((at - gap) & mask)) continue;
        map->entries[gap] = map->entries[at];
        gap = at;
    }
    map->entries[gap].value = NULL;
    map->used--;
    return value;
}

void map_clear(struct map *map) {
    if (map->used) memset(map->entries, 0, map->size * sizeof *map->entries);
    map->used = 0;
}

uint64_t hash_bytes(uint64_t seed, const void *bytes, size_t size) {
    uint64_t hash = (seed ^ 0xCBF29CE484222325u) * 0x9E3779B97F4A7C15u;
    for (size_t at = 0; at < size; at++) hash = (hash ^ ((const uint8_t *)bytes)[at]) * 0x100000001B3u;
    return hash;
}

AFTER_FORK(forget_maps) {
    while (used_maps) {
        struct map *map = used_maps;
        used_maps = map->next;
        free(map->entries);
        *map = (struct map){0};
    }
}

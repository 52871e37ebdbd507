/* A private hash map from 64-bit keys to pointers, usually to table rows. Zero-initialise it as a static,
 * and call it with the recorder locked. Out of memory, an entry is simply not stored. */
#pragma once

#include "base/recorder.h"

struct map {
    struct map_entry *entries;
    size_t size; /* a power of two */
    size_t used;
    struct map *next;
};

void *map_get(const struct map *map, uint64_t key);
bool map_put(struct map *map, uint64_t key, void *value);
/* Returns what was stored. */
void *map_remove(struct map *map, uint64_t key);
void map_clear(struct map *map);

uint64_t hash_bytes(uint64_t seed, const void *bytes, size_t size);

#include "cuda/checks/races/races.h"

/* Sorted by address. */
static struct blocks {
    struct entry {
        uint64_t address;
        struct block *block;
    } *entries;
    size_t count, room;
} from_driver, pooled;

_Atomic bool uses_pytorch;

AFTER_FORK(forget_blocks) { from_driver = pooled = (struct blocks){0}; }

/* How many blocks start at or below this address. */
static size_t rank_of(const struct blocks *set, uint64_t address) {
    size_t low = 0, high = set->count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (set->entries[middle].address <= address) low = middle + 1;
        else high = middle;
    }
    return low;
}

static struct block *holding(const struct blocks *set, uint64_t address) {
    size_t rank = rank_of(set, address);
    struct block *block = rank ? set->entries[rank - 1].block : NULL;
    return block && address - block->address < block->size ? block : NULL;
}

struct block *block_holding(uint64_t address) {
    enum { LOWEST_ADDRESS = 1 << 16 };
    if (address < LOWEST_ADDRESS || address >> 56) return NULL;
    return holding(&pooled, address) ?: holding(&from_driver, address);
}

static void remove_at(struct blocks *set, size_t at) {
    free(set->entries[at].block);
    memmove(set->entries + at, set->entries + at + 1, (--set->count - at) * sizeof *set->entries);
}

struct block *add_block(uint64_t address, uint64_t size, enum block_kind kind, struct site site) {
    static uint64_t serial;
    struct blocks *set = kind == POOLED_BLOCK ? &pooled : &from_driver;
    if (!size) return NULL;
    /* Blocks whose end we did not see, as when a context is destroyed. */
    size_t at = rank_of(set, address + size - 1);
    while (at && set->entries[at - 1].address + set->entries[at - 1].block->size > address) remove_at(set, --at);
    if (set->count == set->room) {
        struct entry *larger = realloc(set->entries, (set->room * 2 + 64) * sizeof *larger);
        if (!larger) return NULL;
        set->entries = larger, set->room = set->room * 2 + 64;
    }
    struct block *block = malloc(sizeof *block);
    if (!block) return NULL;
    *block = (struct block){address, size, ++serial, kind, site, .belongs_to_graph = capture_may_be_open()};
    memmove(set->entries + at + 1, set->entries + at, (set->count++ - at) * sizeof *set->entries);
    set->entries[at] = (struct entry){address, block};
    struct block *segment = kind == POOLED_BLOCK ? holding(&from_driver, address) : NULL;
    if (segment) segment->holds_pool = true;
    return block;
}

bool remove_block(uint64_t address, bool is_pooled, struct block *removed) {
    struct blocks *set = is_pooled ? &pooled : &from_driver;
    size_t rank = rank_of(set, address);
    if (!rank || set->entries[rank - 1].address != address) return false;
    *removed = *set->entries[rank - 1].block;
    remove_at(set, rank - 1);
    return true;
}

void log_access(enum order_kind kind, uint64_t address, uint64_t size, const struct block *block,
                struct order_row row) {
    row.kind = kind, row.api = API_CUDA, row.subject = address, row.size = size;
    if (block) {
        row.block = block->address, row.block_size = block->size, row.serial = block->serial;
        row.file = block->site.file, row.line = block->site.line;
        row.flags |= block->kind == POOLED_BLOCK ? ORDER_POOLED : block->kind == PINNED_BLOCK ? ORDER_HOST_MEMORY : 0;
    }
    log_order(&row);
}

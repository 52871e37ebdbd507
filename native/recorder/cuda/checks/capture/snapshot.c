/* The memory that a launch can reach. Parameters have no types, so any aligned word that falls in a live allocation
 * counts as a pointer: in a parameter, in a variable of the module, or in memory that one of those points to. */

#include "base/map.h"
#include "cuda/checks/capture/capture.h"

enum { MOST_REGIONS = 4096 };

static struct region regions[MOST_REGIONS];
static struct snapshot snapshot;
static bool has_too_many;

/* The live allocations, by address. */
static struct span {
    struct allocation where;
    uint64_t reach; /* the highest end among this one and those before it */
} *spans;
static size_t span_count;

/* Allocations that a framework's tensors were seen in, by the time at which each was made. */
static struct map pools;

static int by_address(const void *one, const void *other) {
    uint64_t a = ((const struct span *)one)->where.address, b = ((const struct span *)other)->where.address;
    return (a > b) - (a < b);
}

static uint64_t end_of(const struct allocation *where) { return where->address + where->size; }

static void list_allocations(void) {
    recorder_lock();
    const struct table *table = live_allocations();
    free(spans);
    spans = malloc((table_length(table) + 1) * sizeof *spans);
    span_count = 0;
    for (uint32_t number = 1; spans && number <= table_length(table); number++) {
        const struct allocation *row = table_row(table, number);
        if (row->address && row->api == API_CUDA) spans[span_count++].where = *row;
    }
    text_id mapped = intern("cuMemMap");
    recorder_unlock();
    if (span_count) qsort(spans, span_count, sizeof *spans, by_address);

    size_t kept = 0;
    for (size_t i = 0; i < span_count; i++) {
        struct span *last = kept ? &spans[kept - 1] : NULL, span = spans[i];
        /* A pool that grows in place maps one buffer piece by piece. */
        if (last && last->where.call == mapped && span.where.call == mapped &&
            end_of(&last->where) == span.where.address) {
            last->where.size += span.where.size;
            if (last->reach < end_of(&last->where)) last->reach = end_of(&last->where);
            continue;
        }
        span.reach = last && last->reach > end_of(&span.where) ? last->reach : end_of(&span.where);
        spans[kept++] = span;
    }
    span_count = kept;
}

/* A pointer to a buffer's end belongs to it too. */
static const struct allocation *allocation_holding(uint64_t address) {
    size_t low = 0, high = span_count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        spans[middle].where.address <= address ? (low = middle + 1) : (high = middle);
    }
    for (; low && spans[low - 1].reach >= address; low--)
        if (address <= end_of(&spans[low - 1].where)) return &spans[low - 1].where;
    return NULL;
}

static bool holds(const struct region *region, uint64_t address) {
    return address - region->where.address < region->where.size;
}

static bool is_included(uint64_t address) {
    static size_t last;
    if (last < snapshot.count && holds(&regions[last], address)) return true;
    for (last = 0; last < snapshot.count; last++)
        if (holds(&regions[last], address)) return true;
    return false;
}

static void include(struct allocation where, bool is_exact, const char *global) {
    for (size_t i = 0; i < snapshot.count; i++)
        if (holds(&regions[i], where.address) && holds(&regions[i], end_of(&where) - 1)) return;
    if (!where.size) return;
    /* A whole pool takes the place of its tensors. Each slot keeps its host memory for the next snapshot. */
    for (size_t i = snapshot.count; i--;)
        if (regions[i].where.address - where.address < where.size) {
            struct region inside = regions[i];
            snapshot.size -= inside.where.size;
            regions[i] = regions[--snapshot.count];
            regions[snapshot.count] = inside;
        }
    if ((has_too_many |= snapshot.count == MOST_REGIONS)) return;
    struct region *region = &regions[snapshot.count++];
    *region = (struct region){where,
                              global,
                              is_exact,
                              where.freed_after_launch && !allocation_holding(where.address),
                              .bytes = region->bytes,
                              .room = region->room};
    snapshot.size += where.size;
}

/* Structures and buffers hold stale pointers to freed tensors, which must not bring in their whole pool. */
static bool follow(uint64_t word, bool may_be_stale) {
    if (is_included(word)) return true;
    const struct allocation *outer = allocation_holding(word);
    struct allocation exact;
    bool is_exact = guarded_buffer_holding(word, &exact);
    bool is_tensor = is_exact && outer && exact.size < outer->size;
    recorder_lock();
    if (is_tensor) map_put(&pools, outer->time, &pools);
    bool is_pool = outer && map_get(&pools, outer->time);
    recorder_unlock();
    /* A graph goes on using tensors that were freed after it was captured, and others may now stand in their place. */
    if (snapshot.pending->launch.graph && outer) {
        if (is_tensor && (exact.freed_after_launch || !guard_enabled() || capture_mode != CAPTURE_FAULTING))
            is_exact = false;
        may_be_stale = false;
    }
    if (is_exact && !(exact.freed_after_launch && may_be_stale)) include(exact, true, NULL);
    else if (outer && !is_exact && !(is_pool && may_be_stale)) include(*outer, false, NULL);
    else return false;
    return true;
}

static void follow_parameters(const struct pending *pending) {
    for (uint32_t i = 0; pending->parameters && i < pending->signature->count; i++) {
        struct parameter parameter = pending->signature->parameters[i];
        for (uint32_t at = -parameter.offset % 8; at + 8 <= parameter.size; at += 8) {
            uint64_t word;
            memcpy(&word, pending->parameters + parameter.offset + at, 8);
            struct allocation other = {0};
            if (word < 1 << 20 || word >> 57 || follow(word, parameter.size > 8)) continue;
            if (allocation_holding(word) || guarded_buffer_holding(word, &other)) continue;
            /* Such as another module's variable, or memory that a graph owns. */
            if (!driver()->cuMemGetAddressRange_v2(&other.address, &other.size, word)) include(other, false, NULL);
        }
    }
}

static void follow_contents(size_t index) {
    const uint8_t *bytes = regions[index].bytes;
    uint64_t size = regions[index].where.size, address = regions[index].where.address, word;
    uint64_t lowest = span_count ? spans[0].where.address : 0,
             width = span_count ? spans[span_count - 1].reach - lowest : 0;
    bool found = false;
    for (uint64_t at = -address % 8; at + 8 <= size; at += 8) {
        memcpy(&word, bytes + at, 8);
        if (word - lowest <= width && allocation_holding(word)) found |= follow(word, true);
    }
    for (size_t i = 0; found && i < snapshot.count; i++) /* following may have moved it */
        regions[i].holds_pointers |= regions[i].where.address == address;
}

int read_device(void *to, device_pointer from, size_t size, handle stream) {
    int result = driver()->cuMemcpyAsync((uintptr_t)to, from, size, stream);
    return result ? result : driver()->cuStreamSynchronize(stream);
}

bool read_region(struct region *region, device_pointer from, handle stream) {
    if (region->room < region->where.size || region->room / 4 > region->where.size + (16 << 20)) {
        free(region->bytes);
        region->room = (region->bytes = malloc(region->where.size)) ? region->where.size : 0;
    }
    return region->is_read = region->bytes && !read_device(region->bytes, from, region->where.size, stream);
}

static bool include_code(const struct pending *pending) {
    handle loaded, module;
    if (!(snapshot.image = image_of(&pending->launch, pending->function, &loaded, &module))) return false;
    driver()->cuFuncGetAttribute(&snapshot.static_shared_bytes, 1, loaded);
    list_globals(snapshot.image, pending->launch.device);
    for (char **name = snapshot.image->globals; module && name && *name; name++) {
        struct allocation where = {0};
        if (!driver()->cuModuleGetGlobal_v2(&where.address, &where.size, module, *name)) include(where, true, *name);
    }
    return true;
}

static struct snapshot *refused(const struct pending *pending, const char *why) {
    capture_skipped(&pending->launch, why);
    return NULL;
}

struct snapshot *take_snapshot(const struct pending *pending, bool read) {
    snapshot = (struct snapshot){pending, .regions = regions};
    has_too_many = false;
    if (!include_code(pending)) return refused(pending, "its code was loaded by a route that is not recorded");
    driver()->cuCtxGetLimit(&snapshot.stack_bytes, 0);
    list_allocations();
    follow_parameters(pending);
    for (size_t next = 0;;) {
        if (has_too_many) return refused(pending, "it can reach more than 4,096 buffers");
        if (!capture_fits(&pending->launch, snapshot.size + snapshot.image->size)) return NULL;
        for (next = 0; next < snapshot.count && regions[next].is_read;) next++;
        if (!read || next == snapshot.count) return &snapshot;
        if (!read_region(&regions[next], regions[next].where.address, pending->stream))
            return refused(pending, "its memory could not be copied to the host");
        follow_contents(next);
    }
}

bool is_from_library(const struct snapshot *snapshot) {
    static const char *const marks[] = {"N3cub", "N6thrust", "cutlass", "cublas", "cudnn", "xmma", "nvjet"};
    recorder_lock();
    const struct kernel *kernel = kernel_row(snapshot->pending->launch.kernel);
    const char *name = text_of(kernel ? kernel->name : 0), *object = text_of(snapshot->image->object);
    recorder_unlock();
    for (size_t i = 0; i < COUNT(marks); i++)
        if (strstr(name, marks[i])) return true;
    return strstr(object, "/libtorch") || strstr(object, "/libcu") || strstr(object, "/libnpp");
}

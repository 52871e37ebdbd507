/* Guard pages, for devices that run kernels in this process.
 *
 *     | closed | slack  buffer  slack | closed |
 *
 * The buffer ends as near to the closed pages as the device's alignment allows. A closed page that is touched is
 * opened, filled with the pattern, so that the program runs on and the check can see how far the damage reaches. */
#include <sys/mman.h>
#include <wchar.h>

#include "opencl/checks/guard/guard.h"

/* Each buffer takes up to three of the 65,530 mappings that Linux usually allows a process. */
enum { MOST_LIVE = 12000, LEAST_CLOSED = 1 << 20, MOST_CLOSED = 16 << 20, TIMEOUT_MILLISECONDS = 2000 };

struct ocl_pages {
    struct ocl_pages *next, **link;
    char *mapping, *mapping_end;
    char *open, *open_end; /* the buffer and its slack */
    char *start, *end;
    char *touched[2], *touched_end[2]; /* the span of the pages opened before and after it */
    uint8_t *opened; /* a bit for each page of the mapping */
    unsigned holders;
    struct ocl_checked facts;
};

static struct ocl_pages *all;
static size_t live;
/* The last few freed buffers stay closed, to catch a pointer that outlived its buffer. */
static struct ocl_pages *freed[64];
static size_t freed_count;

static size_t page_size(void) { return getpagesize(); }
static size_t round_up(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

static void close_pages(char *from, char *to) {
    (void)!mmap(from, to - from, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0);
}

static void discard(struct ocl_pages *pages) {
    if ((*pages->link = pages->next)) pages->next->link = pages->link;
    munmap(pages->mapping, pages->mapping_end - pages->mapping);
    free(pages->opened), free(pages);
}

void ocl_hold_pages(struct ocl_pages *pages) { pages->holders++; }

void ocl_drop_pages(struct ocl_pages *pages) {
    if (--pages->holders) return;
    live--;
    close_pages(pages->mapping, pages->mapping_end);
    struct ocl_pages **slot = &freed[freed_count++ % COUNT(freed)];
    if (*slot) discard(*slot);
    *slot = pages;
}

static struct ocl_pages *map_pages(size_t size, size_t alignment) {
    size_t open = round_up(size, page_size());
    size_t closed = round_up(size < LEAST_CLOSED ? LEAST_CLOSED : size > MOST_CLOSED ? MOST_CLOSED : size, page_size());
    size_t total = open + 2 * closed;
    struct ocl_pages *pages = live < MOST_LIVE && alignment <= page_size() ? calloc(1, sizeof *pages) : NULL;
    uint8_t *opened = pages ? calloc(total / page_size() / 8 + 1, 1) : NULL;
    char *mapping =
        opened ? mmap(NULL, total, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0) : MAP_FAILED;
    if (mapping == MAP_FAILED || mprotect(mapping + closed, open, PROT_READ | PROT_WRITE)) {
        if (mapping != MAP_FAILED) munmap(mapping, total);
        free(opened), free(pages);
        return NULL;
    }
    char *start = mapping + closed + open - round_up(size, alignment);
    *pages = (struct ocl_pages){.mapping = mapping,
                                .mapping_end = mapping + total,
                                .open = mapping + closed,
                                .open_end = mapping + closed + open,
                                .start = start,
                                .end = start + size,
                                .opened = opened,
                                .holders = 1};
    return pages;
}

handle ocl_create_paged(struct ocl_buffer *buffer, const void *contents, size_t alignment, uint32_t fill) {
    struct ocl_pages *pages = map_pages(buffer->size, alignment);
    if (!pages) return NULL;
    if (contents) memcpy(pages->start, contents, buffer->size);
    else wmemset((wchar_t *)pages->start, fill, round_up(buffer->size, 4) / 4);
    memset(pages->open, GUARD_BYTE, pages->start - pages->open);
    memset(pages->end, GUARD_BYTE, pages->open_end - pages->end);
    handle memory = cl.CreateBuffer(buffer->context, (buffer->flags & ~HOST_POINTER_USE) | CL_MEM_USE_HOST_PTR,
                                    buffer->size, pages->start, NULL);
    pages->facts =
        (struct ocl_checked){.size = buffer->size, .memory = (uintptr_t)memory, .created_at = buffer->created_at};
    recorder_lock();
    if ((pages->next = all)) all->link = &pages->next;
    pages->link = &all, all = pages;
    if (memory) buffer->pages = pages, live++;
    else discard(pages);
    recorder_unlock();
    return memory;
}

struct damage {
    char *first, *last;
};

static void find_and_repair(char *from, char *to, struct damage *damage) {
    if (from == to || (*(uint8_t *)from == GUARD_BYTE && !memcmp(from, from + 1, to - from - 1))) return;
    for (char *at = from; at < to; at++)
        if (*(uint8_t *)at != GUARD_BYTE) {
            if (!damage->first || at < damage->first) damage->first = at;
            if (at > damage->last) damage->last = at;
        }
    memset(from, GUARD_BYTE, to - from);
}

/* Whether the page was open, and then marks it as `open`. */
static bool mark(struct ocl_pages *pages, const char *page, bool open) {
    size_t number = (page - pages->mapping) / page_size();
    uint8_t *byte = &pages->opened[number / 8], bit = 1 << number % 8;
    bool was_open = *byte & bit;
    *byte = open ? *byte | bit : *byte & ~bit;
    return was_open;
}

/* Call it locked. */
static void check_sides(const struct ocl_guard_job *check, const struct ocl_checked *buffer, struct ocl_pages *pages) {
    for (int after = 0; after < 2; after++) {
        struct damage damage = {0};
        find_and_repair(after ? pages->end : pages->open, after ? pages->open_end : pages->start, &damage);
        for (char *page = pages->touched[after]; page < pages->touched_end[after]; page += page_size())
            if (mark(pages, page, false)) find_and_repair(page, page + page_size(), &damage);
        if (pages->touched[after]) close_pages(pages->touched[after], pages->touched_end[after]);
        pages->touched[after] = pages->touched_end[after] = NULL;
        if (damage.first)
            ocl_record_overrun(check, buffer, damage.first - pages->start, damage.last - pages->start, false);
    }
}

static void run_check(void *argument) {
    struct ocl_guard_job *check = *(struct ocl_guard_job **)argument;
    recorder_lock();
    for (uint32_t i = 0; i < check->count; i++) {
        check_sides(check, &check->buffers[i], check->buffers[i].pages);
        ocl_drop_pages(check->buffers[i].pages);
    }
    recorder_unlock();
}

handle ocl_enqueue_page_check(struct ocl_guard_job *check, handle queue, uint32_t wait_count, const handle *wait_list) {
    handle event = NULL;
    return cl.EnqueueNativeKernel(queue, run_check, &check, sizeof check, 0, NULL, NULL, wait_count, wait_list, &event)
               ? NULL
               : event;
}

/* The host writes a mapped buffer in place, and the next kernel must not take the blame for its overrun. */
uint64_t ocl_check_before_unmap(struct call *call) {
    struct ocl_buffer *buffer = ocl_hold_buffer(ARG(handle, 1));
    recorder_lock();
    struct ocl_pages *pages = buffer ? buffer->root->pages : NULL;
    if (pages && pages->holders == 1 && !guard_only_kernel()) check_sides(NULL, &pages->facts, pages);
    ocl_drop_buffer_locked(buffer);
    recorder_unlock();
    return call_wrapped(call);
}

/* The page is filled elsewhere and moved into place, so that no other thread's write is lost. */
static bool open_page(char *page) {
    void *filled = mmap(NULL, page_size(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (filled == MAP_FAILED) return false;
    memset(filled, GUARD_BYTE, page_size());
    return mremap(filled, page_size(), page_size(), MREMAP_MAYMOVE | MREMAP_FIXED, page) != MAP_FAILED;
}

bool ocl_open_guard_page(struct opencl_stop *stop, bool *is_first_touch) {
    if (!all || !recorder_lock_within(TIMEOUT_MILLISECONDS)) return false;
    char *address = (char *)stop->address, *page = address - stop->address % page_size();
    struct ocl_pages *pages = all;
    while (pages && (address < pages->mapping || address >= pages->mapping_end)) pages = pages->next;
    bool opened = false;
    if (pages) {
        stop->buffer = pages->facts.memory, stop->buffer_size = pages->facts.size;
        stop->buffer_offset = address - pages->start, stop->buffer_freed = !pages->holders;
        SET_SITE(stop, pages->facts.created_at);
        ocl_faults_seen++;
    }
    if (pages && pages->holders && (address < pages->open || address >= pages->open_end)) {
        int after = address >= pages->open_end;
        /* Of several threads, the one that is nearest to the buffer tells most. */
        *is_first_touch =
            !pages->touched[after] || (after ? page < pages->touched[after] : page >= pages->touched_end[after]);
        if (!pages->touched[after] || page < pages->touched[after]) pages->touched[after] = page;
        if (page >= pages->touched_end[after]) pages->touched_end[after] = page + page_size();
        opened = mark(pages, page, true) || open_page(page);
    }
    recorder_unlock();
    if (!opened) *is_first_touch = true;
    return opened;
}

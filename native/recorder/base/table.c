#include "base/table.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "base/map.h"

enum { FORMAT_VERSION = 1, HEADER_SIZE = 1024, FIRST_BYTES = 3072, TEXT_BYTES = 32 << 20 };

struct table_header {
    char magic[8];
    uint32_t version;
    uint32_t row_size;
    uint64_t capacity;
    uint64_t added; /* past the capacity once a ring has wrapped */
    uint64_t dropped;
    char layout[HEADER_SIZE - 40];
};

static struct table *opened_tables;

static size_t file_size(const struct table *table, size_t rows) { return HEADER_SIZE + rows * table->row_size; }

/* Space is reserved before it is touched: a store into a hole on a full disk would raise SIGBUS. The file is
 * reopened each time, since programs close descriptors that they don't know. */
static bool reserve(struct table *table, uint32_t rows) {
    char path[PATH_MAX];
    if (!process_file(path, table->name)) return false;
    int program_errno = errno, cancel_state;
    /* A thread that was cancelled in `open` or `close` would keep the lock for ever. */
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    int file = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    size_t size = file_size(table, rows);
    struct rlimit limit;
    bool ready = file >= 0 && getrlimit(RLIMIT_FSIZE, &limit) == 0 && size <= limit.rlim_cur &&
                 posix_fallocate(file, 0, size) == 0;
    if (ready && !table->state.header) {
        void *mapping = mmap(NULL, file_size(table, table->capacity), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
        ready = mapping != MAP_FAILED;
        if (ready) table->state.header = mapping;
    }
    if (ready) table->state.backed = rows;
    if (file >= 0) close(file);
    pthread_setcancelstate(cancel_state, NULL);
    errno = program_errno;
    return ready;
}

static bool is_open(struct table *table) {
    if (table->state.opened) return table->state.header;
    table->state.opened = true;
    table->state.next = opened_tables;
    opened_tables = table;
    uint32_t rows = FIRST_BYTES / table->row_size;
    if (!reserve(table, rows > table->capacity ? table->capacity : rows ? rows : 1)) return false;
    struct table_header *header = table->state.header;
    *header = (struct table_header){"fftable", FORMAT_VERSION, table->row_size, table->capacity, 0, 0, ""};
    strncpy(header->layout, table->layout, sizeof header->layout - 1);
    return true;
}

static void *extend(struct table *table, uint32_t rows) {
    if (!is_open(table)) return NULL;
    struct table_header *header = table->state.header;
    uint64_t needed = header->added + rows;
    uint64_t roomy = needed * 2 < header->capacity ? needed * 2 : header->capacity;
    if (needed > header->capacity || (needed > table->state.backed && !reserve(table, roomy))) {
        /* After a full disk the table keeps the size that it has, and doesn't retry on each row. */
        if (needed <= header->capacity) header->capacity = table->state.backed;
        return NULL;
    }
    header->added = needed;
    return table_row(table, needed - rows + 1);
}

static void *count_if_dropped(struct table *table, void *row) {
    if (!row && table->state.header) table->state.header->dropped++;
    return row;
}

void *table_add(struct table *table) {
    if (!table->state.released) return count_if_dropped(table, extend(table, 1));
    char *row = table_row(table, table->state.released);
    memcpy(&table->state.released, row + 8, 4);
    return memset(row, 0, table->row_size);
}

void table_release(struct table *table, void *row) {
    memset(row, 0, 8);
    memcpy((char *)row + 8, &table->state.released, 4);
    table->state.released = table_number(table, row);
}

void *ring_next(struct table *table) {
    void *row = extend(table, 1);
    struct table_header *header = table->state.header;
    return row || !header ? row : table_row(table, header->added++ % header->capacity + 1);
}

uint32_t table_length(const struct table *table) {
    const struct table_header *header = table->state.header;
    return !header ? 0 : header->added < header->capacity ? header->added : header->capacity;
}

void *table_row(const struct table *table, uint32_t number) {
    return (char *)table->state.header + file_size(table, number - 1);
}

uint32_t table_number(const struct table *table, const void *row) {
    return ((const char *)row - (const char *)table_row(table, 1)) / table->row_size + 1;
}

AFTER_FORK(forget_tables) {
    while (opened_tables) {
        struct table *table = opened_tables;
        opened_tables = table->state.next;
        if (table->state.header) munmap(table->state.header, file_size(table, table->capacity));
        table->state = (struct table_state){0};
    }
}

ROW(character, uint8_t byte;);
static struct table texts = TABLE("text", character, TEXT_BYTES);
static struct map texts_by_hash;

text_id intern(const char *text) {
    if (!text) return 0;
    size_t size = strlen(text) + 1;
    uint64_t key = hash_bytes(0, text, size);
    char *stored = map_get(&texts_by_hash, key);
    if (!stored) {
        stored = count_if_dropped(&texts, extend(&texts, size));
        if (!stored) return 0;
        map_put(&texts_by_hash, key, memcpy(stored, text, size));
    }
    return table_number(&texts, stored);
}

const char *text_of(text_id id) { return id ? table_row(&texts, id) : ""; }

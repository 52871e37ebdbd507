/* A driver's own threads read this memory, so it cannot be protected. Its first bytes are compared instead. */
#include <sys/syscall.h>
#include <sys/uio.h>

#include "opencl/checks/races/races.h"

enum { MOST_SOURCES = 64, COMPARED_BYTES = 1024 };

static struct source {
    uint64_t address, size, hash; /* the size is 0 once it is no longer watched */
    handle event;
} sources[MOST_SOURCES];
static _Atomic size_t source_count;

AFTER_FORK(forget_sources) { source_count = 0; }

/* 0 if it cannot be read, as when the program has freed it. */
static uint64_t hash_of(uint64_t address, uint64_t size) {
    char copy[COMPARED_BYTES];
    struct iovec to = {copy, size < sizeof copy ? size : sizeof copy}, from = {(void *)address, to.iov_len};
    int program_errno = errno;
    bool is_read = syscall(SYS_process_vm_readv, getpid(), &to, 1, &from, 1, 0) == (long)to.iov_len;
    errno = program_errno;
    return is_read ? hash_bytes(0, copy, to.iov_len) : 0;
}

void ocl_watch_source(uint64_t address, uint64_t size, handle event) {
    struct source source = {address, size, hash_of(address, size), event};
    cl.RetainEvent(event);
    recorder_lock();
    bool is_kept = source.hash && source_count < MOST_SOURCES;
    if (is_kept) sources[source_count++] = source;
    recorder_unlock();
    if (!is_kept) cl.ReleaseEvent(event);
}

void ocl_unwatch_sources(uint64_t address, uint64_t size) {
    recorder_lock();
    for (struct source *source = sources; source < sources + source_count; source++)
        if (source->address < address + size && address < source->address + source->size) source->size = 0;
    recorder_unlock();
}

void ocl_check_sources(void) {
    static pthread_mutex_t checking = PTHREAD_MUTEX_INITIALIZER;
    if (!source_count || pthread_mutex_trylock(&checking)) return;
    struct site site = python_site();
    for (size_t i = source_count; i--;) {
        handle event = sources[i].event;
        bool has_ended = ocl_has_ended(event);
        recorder_lock();
        uint64_t hash = sources[i].size ? hash_of(sources[i].address, sources[i].size) : 0;
        if (hash && hash != sources[i].hash) {
            struct order_row row = {.kind = ORDER_HOST_WRITE, .flags = ORDER_NOTICED_LATER, .api = API_OPENCL};
            row.subject = sources[i].address, row.size = 1, row.file = site.file, row.line = site.line;
            log_order(&row);
            sources[i].size = 0;
        }
        if (has_ended) sources[i] = sources[--source_count];
        recorder_unlock();
        if (has_ended) cl.ReleaseEvent(event);
    }
    pthread_mutex_unlock(&checking);
}

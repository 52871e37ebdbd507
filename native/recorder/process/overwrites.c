/* Notes the files that a rank opens to overwrite, so that two ranks writing one file can be told. */
#undef _FORTIFY_SOURCE /* which defines `open` in the header */

#include <fcntl.h>
#include <stdarg.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "process/journal.h"
#include "process/overwrites.h"

HIDES(open)
HIDES(open64)
HIDES(openat)
HIDES(openat64)
HIDES(creat)
HIDES(creat64)
HIDES(fopen)
HIDES(fopen64)

/* A checkpoint written at every step is noted once. A race between threads costs only a repeat. */
static bool is_repeat(ino_t inode, int rank) {
    static uint64_t noted[256];
    uint64_t key = inode * 65537 + rank;
    return __atomic_exchange_n(&noted[key % COUNT(noted)], key, __ATOMIC_RELAXED) == key;
}

static __attribute__((noinline)) void note_overwrite(int file) {
    int program_errno = errno, rank = launcher_rank();
    struct stat status;
    if (rank >= 0 && run_folder() && !fstat(file, &status) && S_ISREG(status.st_mode) &&
        !is_repeat(status.st_ino, rank)) {
        char link[DESCRIPTOR_PATH_MAX], path[1024] = "";
        if (readlink(descriptor_path(link, file), path, sizeof path - 1) > 0)
            journal_add("overwrites", (struct entry){now(), getpid(), getppid(), status.st_ino, {path}});
    }
    errno = program_errno;
}

static int opened(int file, int flags) {
    if (file >= 0 && flags & O_TRUNC) note_overwrite(file);
    return file;
}

static mode_t mode_argument(int flags, va_list rest) {
    return flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0;
}

/* Before our constructors the call goes straight to the kernel: an allocator that is still starting may be the
 * caller, and dlsym may allocate. */
#define OPEN_BODY(function, folder, ...)                                            \
    va_list rest;                                                                   \
    va_start(rest, flags);                                                          \
    mode_t mode = mode_argument(flags, rest);                                       \
    va_end(rest);                                                                   \
    if (!hidden_##function) return syscall(SYS_openat, folder, path, flags, mode);  \
    return opened(hidden_##function(__VA_ARGS__, flags, mode), flags)

EXPORT int open(const char *path, int flags, ...) { OPEN_BODY(open, AT_FDCWD, path); }
EXPORT int open64(const char *path, int flags, ...) { OPEN_BODY(open64, AT_FDCWD, path); }
EXPORT int openat(int folder, const char *path, int flags, ...) { OPEN_BODY(openat, folder, folder, path); }
EXPORT int openat64(int folder, const char *path, int flags, ...) { OPEN_BODY(openat64, folder, folder, path); }

EXPORT int creat(const char *path, mode_t mode) { return opened(NEXT(creat)(path, mode), O_TRUNC); }
EXPORT int creat64(const char *path, mode_t mode) { return opened(NEXT(creat64)(path, mode), O_TRUNC); }

FILE *(*open_in_place_of_file)(const char *path);

static FILE *stream_opened(FILE *stream, const char *path, const char *mode) {
    if (!stream && mode[0] == 'w' && open_in_place_of_file) return open_in_place_of_file(path);
    if (stream && mode[0] == 'w') note_overwrite(fileno(stream));
    return stream;
}

EXPORT FILE *fopen(const char *path, const char *mode) { return stream_opened(NEXT(fopen)(path, mode), path, mode); }
EXPORT FILE *fopen64(const char *path, const char *mode) {
    return stream_opened(NEXT(fopen64)(path, mode), path, mode);
}

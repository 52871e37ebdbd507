#include "process/journal.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#define MOST_BYTES (2 << 20)
#define LONGEST_TEXT 1024
#define LONGEST_ENTRY (128 + 2 * LONGEST_TEXT)

static char *put_number(char *out, uint64_t number) {
    if (number >= 10) out = put_number(out, number / 10);
    *out = '0' + number % 10;
    return out + 1;
}

char *descriptor_path(char *path, int file) {
    *put_number(stpcpy(path, "/proc/self/fd/"), (unsigned)file) = '\0';
    return path;
}

/* A write past the process's own size limit would kill it, and others append while we look: hence the half. */
static bool has_room(int file) {
    struct stat status;
    struct rlimit limit;
    if (fstat(file, &status) || getrlimit(RLIMIT_FSIZE, &limit)) return false;
    return status.st_size < MOST_BYTES && (rlim_t)status.st_size + LONGEST_ENTRY < limit.rlim_cur / 2;
}

/* "time pid parent rank+1 number", then both texts, each of the three ended by a NUL. */
static void append(int file, const struct entry *entry) {
    uint64_t numbers[] = {entry->time, entry->pid, entry->parent, launcher_rank() + 1, entry->number};
    char head[128], *end = head;
    for (size_t i = 0; i < COUNT(numbers); i++) {
        end = put_number(end, numbers[i]);
        *end++ = ' ';
    }
    end[-1] = '\0';
    struct iovec parts[5] = {{head, end - head}};
    for (size_t i = 0; i < COUNT(entry->texts); i++) {
        const char *text = entry->texts[i] ? entry->texts[i] : "";
        parts[1 + 2 * i] = (struct iovec){(char *)text, strnlen(text, LONGEST_TEXT)};
        parts[2 + 2 * i] = (struct iovec){"", 1};
    }
    syscall(SYS_writev, file, parts, COUNT(parts));
}

void journal_add(const char *name, struct entry entry) {
    if (!run_folder()) return;
    int program_errno = errno;
    char path[strlen(run_folder()) + sizeof "/tree." + strlen(name)];
    strcpy(stpcpy(stpcpy(path, run_folder()), "/tree."), name);
    /* Raw calls, which pass by every hook and are no cancellation points. */
    int file = syscall(SYS_openat, AT_FDCWD, path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
    if (file >= 0) {
        if (has_room(file)) append(file, &entry);
        syscall(SYS_close, file);
    }
    errno = program_errno;
}

#include "process/preload_check.h"

#include <fcntl.h>
#include <link.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/xattr.h>

extern const ElfW(Ehdr) __ehdr_start __attribute__((visibility("hidden")));

static const char *value_in(char *const environment[], const char *prefix) {
    for (; environment && *environment; environment++)
        if (!strncmp(*environment, prefix, strlen(prefix))) return *environment + strlen(prefix);
    return NULL;
}

static bool carries_recorder(char *const environment[]) {
    const char *preload = value_in(environment, "LD_PRELOAD=");
    return preload && strstr(preload, "libfirstfault.so") && value_in(environment, "FIRSTFAULT_RUN=");
}

static bool is_program(const char *path, struct stat *status) {
    return !stat(path, status) && S_ISREG(status->st_mode) && !access(path, X_OK);
}

/* The loader ignores LD_PRELOAD in a program that gains privileges. */
static bool is_privileged(const char *path, const struct stat *status) {
    return (status->st_mode & S_ISUID && status->st_uid != getuid()) ||
           (status->st_mode & S_ISGID && status->st_gid != getgid()) ||
           (getuid() && getxattr(path, "security.capability", NULL, 0) > 0);
}

static bool read_at(int file, void *into, size_t size, off_t offset) {
    return syscall(SYS_pread64, file, into, size, offset) == (ssize_t)size;
}

static enum preload_failure failure_in_header(int file) {
    ElfW(Ehdr) header;
    if (!read_at(file, &header, sizeof header, 0) || memcmp(header.e_ident, ELFMAG, SELFMAG)) return WILL_LOAD;
    if (header.e_machine != __ehdr_start.e_machine) return OTHER_ARCHITECTURE;
    ElfW(Phdr) segment;
    for (size_t i = 0; i < header.e_phnum; i++)
        if (!read_at(file, &segment, sizeof segment, header.e_phoff + i * sizeof segment) ||
            segment.p_type == PT_INTERP)
            return WILL_LOAD;
    return STATICALLY_LINKED;
}

static enum preload_failure failure_in_file(const char *path, const struct stat *status, char *const environment[]) {
    if (!carries_recorder(environment)) return ENVIRONMENT_CLEARED;
    if (is_privileged(path, status)) return PRIVILEGED;
    int file = syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
    if (file < 0) return WILL_LOAD;
    enum preload_failure failure = failure_in_header(file);
    syscall(SYS_close, file);
    return failure;
}

static enum preload_failure failure_along_path(const char *name, char *const environment[]) {
    const char *folder = getenv("PATH") ? getenv("PATH") : "/bin:/usr/bin";
    for (const char *end;; folder = end + 1) {
        end = strchrnul(folder, ':');
        size_t length = end - folder;
        if (length + strlen(name) < PATH_MAX) {
            char path[length + strlen(name) + 2];
            strcpy(stpcpy(mempcpy(path, folder, length), length ? "/" : ""), name);
            struct stat status;
            if (is_program(path, &status)) return failure_in_file(path, &status, environment);
        }
        if (!*end) return WILL_LOAD;
    }
}

enum preload_failure preload_failure_of(const char *name, bool search, char *const environment[]) {
    if (!run_folder() || !name) return WILL_LOAD;
    int program_errno = errno;
    struct stat status;
    enum preload_failure failure = WILL_LOAD;
    if (search && !strchr(name, '/')) failure = failure_along_path(name, environment);
    else if (is_program(name, &status)) failure = failure_in_file(name, &status, environment);
    errno = program_errno;
    return failure;
}

/* The calls that change files. libc's functions call one another directly, so each needs its own hook. */
#include <spawn.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/un.h>
#include <sys/xattr.h>
#include <utime.h>

#include "layer.h"

static bool find_to_open(struct place *place, int at, const char *path, int flags) {
    enum purpose purpose = LIST;
    if (flags & O_PATH) purpose = READ;
    else if ((flags & O_TMPFILE) == O_TMPFILE) purpose = ALTER;
    else if (flags & O_CREAT) purpose = flags & O_EXCL ? ADD : flags & O_TRUNC ? REPLACE : CREATE;
    else if ((flags & O_ACCMODE) != O_RDONLY || flags & O_TRUNC) purpose = WRITE;
    return find(place, at, path, !(flags & O_NOFOLLOW) && purpose != ADD, purpose);
}

static int open_in_layer(int at, const char *path, int flags, mode_t mode) {
    struct place place;
    return find_to_open(&place, at, path, flags) ? NEXT(openat)(AT_FDCWD, place.real, flags, mode) : -1;
}

#define MODE_AFTER(flags)                                                                           \
    ({                                                                                              \
        va_list rest;                                                                               \
        va_start(rest, flags);                                                                      \
        mode_t mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0; \
        va_end(rest);                                                                               \
        mode;                                                                                       \
    })
EXPORT int openat(int at, const char *path, int flags, ...) {
    return open_in_layer(at, path, flags, MODE_AFTER(flags));
}
EXPORT int open(const char *path, int flags, ...) { return open_in_layer(AT_FDCWD, path, flags, MODE_AFTER(flags)); }
EXPORT int creat(const char *path, mode_t mode) {
    return open_in_layer(AT_FDCWD, path, O_WRONLY | O_CREAT | O_TRUNC, mode);
}
ALIAS(open64, open)
ALIAS(__open_2, open)
ALIAS(__open64_2, open)
ALIAS(creat64, creat)
ALIAS(openat64, openat)
ALIAS(__openat_2, openat)
ALIAS(__openat64_2, openat)

static int flags_of(const char *mode) {
    if (*mode == 'r') return strchr(mode, '+') ? O_RDWR : O_RDONLY;
    return O_WRONLY | O_CREAT | (*mode == 'w' ? O_TRUNC : 0) | (strchr(mode, 'x') ? O_EXCL : 0);
}

EXPORT FILE *fopen(const char *path, const char *mode) {
    struct place place;
    return find_to_open(&place, AT_FDCWD, path, flags_of(mode)) ? NEXT(fopen)(place.real, mode) : NULL;
}

/* Where the file that a descriptor has open now is, or NULL for a pipe, a socket or a deleted file. */
static const char *name_of(int descriptor, char *name) {
    char link[32];
    struct stat status;
    ssize_t length = readlink(descriptor_path(link, descriptor), name, PATH_MAX - 1);
    if (length <= 0 || *name != '/' || syscall(SYS_fstat, descriptor, &status) || !status.st_nlink) return NULL;
    return name[length] = 0, strstr(name, " (deleted)") ? NULL : name;
}

EXPORT FILE *freopen(const char *path, const char *mode, FILE *stream) {
    struct place place;
    char name[PATH_MAX];
    if (!path && !(path = name_of(fileno(stream), name))) return NEXT(freopen)(NULL, mode, stream);
    return find_to_open(&place, AT_FDCWD, path, flags_of(mode)) ? NEXT(freopen)(place.real, mode, stream) : NULL;
}
ALIAS(fopen64, fopen)
ALIAS(freopen64, freopen)

EXPORT int posix_spawn_file_actions_addopen(posix_spawn_file_actions_t *actions, int descriptor, const char *path,
                                            int flags, mode_t mode) {
    struct place place;
    if (!find_to_open(&place, AT_FDCWD, path, flags)) return errno;
    return NEXT(posix_spawn_file_actions_addopen)(actions, descriptor, place.real, flags, mode);
}

/* Give the caller's template the letters that libc chose in ours. */
static void copy_ending(char *template, const char *chosen, int suffix) {
    size_t length = strlen("XXXXXX") + suffix;
    memcpy(template + strlen(template) - length, chosen + strlen(chosen) - length, length);
}

EXPORT int mkostemps(char *template, int suffix, int flags) {
    FIND(AT_FDCWD, template, false, MOVE, -1);
    int file = NEXT(mkostemps)(place.real, suffix, flags);
    if (file >= 0) copy_ending(template, place.real, suffix);
    return file;
}
EXPORT int mkstemp(char *template) { return mkostemps(template, 0, 0); }
EXPORT int mkstemps(char *template, int suffix) { return mkostemps(template, suffix, 0); }
EXPORT int mkostemp(char *template, int flags) { return mkostemps(template, 0, flags); }
ALIAS(mkostemps64, mkostemps)
ALIAS(mkstemp64, mkstemp)
ALIAS(mkstemps64, mkstemps)
ALIAS(mkostemp64, mkostemp)

EXPORT char *mkdtemp(char *template) {
    FIND(AT_FDCWD, template, false, MOVE, NULL);
    return NEXT(mkdtemp)(place.real) ? copy_ending(template, place.real, 0), template : NULL;
}

EXPORT FILE *tmpfile(void) {
    char template[] = P_tmpdir "/tmpfXXXXXX";
    int file = mkstemp(template);
    return file < 0 ? NULL : (unlink(template), fdopen(file, "w+"));
}
ALIAS(tmpfile64, tmpfile)

#define CHANGES(function, at, follow, purpose, parameters, ...) \
    EXPORT int function parameters {                            \
        FIND(at, path, follow, purpose, -1);                    \
        return NEXT(function)(__VA_ARGS__);                     \
    }
CHANGES(truncate, AT_FDCWD, true, WRITE, (const char *path, off_t size), place.real, size)
CHANGES(mkdirat, at, false, ADD, (int at, const char *path, mode_t mode), AT_FDCWD, place.real, mode)
CHANGES(mkfifoat, at, false, ADD, (int at, const char *path, mode_t mode), AT_FDCWD, place.real, mode)
CHANGES(symlinkat, at, false, ADD, (const char *target, int at, const char *path), target, AT_FDCWD, place.real)
CHANGES(unlinkat, at, false, REMOVE, (int at, const char *path, int flags), AT_FDCWD, place.real, flags)
CHANGES(remove, AT_FDCWD, false, REMOVE, (const char *path), place.real)
CHANGES(fchmodat, at, FOLLOWS(flags), ALTER, (int at, const char *path, mode_t mode, int flags), AT_FDCWD, place.real,
        mode, flags)
CHANGES(utime, AT_FDCWD, true, ALTER, (const char *path, const struct utimbuf *times), place.real, times)
CHANGES(utimes, AT_FDCWD, true, ALTER, (const char *path, const struct timeval times[2]), place.real, times)
CHANGES(lutimes, AT_FDCWD, false, ALTER, (const char *path, const struct timeval times[2]), place.real, times)
CHANGES(utimensat, at, FOLLOWS(flags), ALTER, (int at, const char *path, const struct timespec times[2], int flags),
        AT_FDCWD, place.real, times, flags)
CHANGES(setxattr, AT_FDCWD, true, ALTER, (const char *path, const char *key, const void *value, size_t size, int flags),
        place.real, key, value, size, flags)
CHANGES(lsetxattr, AT_FDCWD, false, ALTER,
        (const char *path, const char *key, const void *value, size_t size, int flags), place.real, key, value, size,
        flags)
CHANGES(removexattr, AT_FDCWD, true, ALTER, (const char *path, const char *key), place.real, key)
CHANGES(lremovexattr, AT_FDCWD, false, ALTER, (const char *path, const char *key), place.real, key)
ALIAS(truncate64, truncate)

EXPORT int mknodat(int at, const char *path, mode_t mode, dev_t device) {
    FIND(at, path, false, ADD, -1);
    return syscall(SYS_mknodat, AT_FDCWD, place.real, mode, device);
}

EXPORT int fchownat(int at, const char *path, uid_t user, gid_t group, int flags) {
    if (flags & AT_EMPTY_PATH && !*path) return fchown(at, user, group);
    FIND(at, path, FOLLOWS(flags), ALTER, -1);
    return NEXT(fchownat)(AT_FDCWD, place.real, user, group, flags);
}

EXPORT int mkdir(const char *path, mode_t mode) { return mkdirat(AT_FDCWD, path, mode); }
EXPORT int mkfifo(const char *path, mode_t mode) { return mkfifoat(AT_FDCWD, path, mode); }
EXPORT int mknod(const char *path, mode_t mode, dev_t device) { return mknodat(AT_FDCWD, path, mode, device); }
EXPORT int symlink(const char *target, const char *path) { return symlinkat(target, AT_FDCWD, path); }
EXPORT int unlink(const char *path) { return unlinkat(AT_FDCWD, path, 0); }
EXPORT int rmdir(const char *path) { return unlinkat(AT_FDCWD, path, AT_REMOVEDIR); }
EXPORT int chmod(const char *path, mode_t mode) { return fchmodat(AT_FDCWD, path, mode, 0); }
EXPORT int lchmod(const char *path, mode_t mode) { return fchmodat(AT_FDCWD, path, mode, AT_SYMLINK_NOFOLLOW); }
EXPORT int chown(const char *path, uid_t user, gid_t group) { return fchownat(AT_FDCWD, path, user, group, 0); }
EXPORT int lchown(const char *path, uid_t user, gid_t group) {
    return fchownat(AT_FDCWD, path, user, group, AT_SYMLINK_NOFOLLOW);
}

/* A descriptor that was opened for reading is of the real file, whose mode and times these would change. */
#define BY_NAME(function, parameters, by_name, ...)                                                        \
    EXPORT int function parameters {                                                                       \
        char name[PATH_MAX];                                                                               \
        bool is_copy = (fcntl(file, F_GETFL) & O_ACCMODE) != O_RDONLY;                                     \
        return is_copy || !name_of(file, name) ? NEXT(function)(file, __VA_ARGS__) : by_name;              \
    }
BY_NAME(fchmod, (int file, mode_t mode), chmod(name, mode), mode)
BY_NAME(fchown, (int file, uid_t user, gid_t group), chown(name, user, group), user, group)
BY_NAME(futimens, (int file, const struct timespec times[2]), utimensat(AT_FDCWD, name, times, 0), times)
BY_NAME(futimes, (int file, const struct timeval times[2]), utimes(name, times), times)
BY_NAME(fsetxattr, (int file, const char *key, const void *value, size_t size, int flags),
        setxattr(name, key, value, size, flags), key, value, size, flags)
BY_NAME(fremovexattr, (int file, const char *key), removexattr(name, key), key)

EXPORT int futimesat(int at, const char *path, const struct timeval times[2]) {
    if (!path) return futimes(at, times);
    FIND(at, path, true, ALTER, -1);
    return NEXT(futimesat)(AT_FDCWD, place.real, times);
}

EXPORT int renameat2(int from_at, const char *from, int at, const char *path, unsigned flags) {
    struct place source;
    struct stat status;
    FIND(at, path, false, REMOVE, -1);
    if (place.side == SHARED) { /* a placeholder must not leave the layer */
        if (!find(&source, from_at, from, false, ALTER)) return -1;
        if (source.side != SHARED && !lstat(source.name, &status) && S_ISDIR(status.st_mode)) return errno = EXDEV, -1;
    }
    if (!find(&source, from_at, from, false, MOVE)) return -1;
    if (!flags) return syscall(SYS_renameat, AT_FDCWD, source.real, AT_FDCWD, place.real);
    return syscall(SYS_renameat2, AT_FDCWD, source.real, AT_FDCWD, place.real, flags);
}
EXPORT int renameat(int from_at, const char *from, int at, const char *path) {
    return renameat2(from_at, from, at, path, 0);
}
EXPORT int rename(const char *from, const char *path) { return renameat2(AT_FDCWD, from, AT_FDCWD, path, 0); }

EXPORT int linkat(int from_at, const char *from, int at, const char *path, int flags) {
    struct place source = {.real = ""};
    if (*from && !find(&source, from_at, from, flags & AT_SYMLINK_FOLLOW, ALTER)) return -1;
    FIND(at, path, false, ADD, -1);
    return NEXT(linkat)(from_at, source.real, AT_FDCWD, place.real, flags);
}
EXPORT int link(const char *from, const char *path) { return linkat(AT_FDCWD, from, AT_FDCWD, path, 0); }

/* An address has room for only a short path, so one within the layer is named through its folder's descriptor. */
static int with_address(__typeof__(&bind) call, int socket, const struct sockaddr_un *address, socklen_t size,
                        enum purpose purpose) {
    size_t start = offsetof(struct sockaddr_un, sun_path);
    if (!address || size <= start || size > sizeof *address || address->sun_family != AF_UNIX || !*address->sun_path)
        return call(socket, (const struct sockaddr *)address, size);
    char path[sizeof address->sun_path + 1] = "", link[48];
    memcpy(path, address->sun_path, size - start);
    FIND(AT_FDCWD, path, purpose == READ, purpose, -1);
    struct sockaddr_un moved = {.sun_family = AF_UNIX};
    int folder = -1;
    if (strlen(place.real) >= sizeof moved.sun_path) {
        char *entry = strrchr(place.real, '/');
        *entry++ = 0;
        folder = syscall(SYS_openat, AT_FDCWD, place.real, O_PATH | O_CLOEXEC);
        snprintf(link, sizeof link, "/proc/%d/fd/%d", getpid(), folder);
        join(place.real, link, "/", entry);
    }
    memcpy(moved.sun_path, place.real, strnlen(place.real, sizeof moved.sun_path - 1));
    int result = call(socket, (const struct sockaddr *)&moved, sizeof moved), error = errno;
    if (folder >= 0 && (result || purpose == READ)) close(folder); /* a listener's address must stay valid */
    return errno = error, result;
}

EXPORT int bind(int socket, __CONST_SOCKADDR_ARG address, socklen_t size) {
    return with_address(NEXT(bind), socket, address.__sockaddr_un__, size, ADD);
}

EXPORT int connect(int socket, __CONST_SOCKADDR_ARG address, socklen_t size) {
    return with_address(NEXT(connect), socket, address.__sockaddr_un__, size, READ);
}

/* Programs pass on the address that they are told, as Python's multiprocessing does. */
EXPORT int getsockname(int socket, __SOCKADDR_ARG address, socklen_t *size) {
    socklen_t room = *size;
    struct sockaddr_un *own = address.__sockaddr_un__;
    int result = NEXT(getsockname)(socket, address, size);
    if (result || *size > room || *size <= sizeof own->sun_family || own->sun_family != AF_UNIX ||
        *own->sun_path != '/')
        return result;
    char path[PATH_MAX] = "";
    memcpy(path, own->sun_path, *size - sizeof own->sun_family);
    strcpy(own->sun_path, strip_layer(path));
    *size = SUN_LEN(own) + 1;
    return 0;
}

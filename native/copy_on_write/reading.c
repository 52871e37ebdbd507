/* The calls that only read, which must see what the program has changed. */
#include <dirent.h>
#include <glob.h>
#include <stdlib.h>
#include <sys/inotify.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>

#include "layer.h"

EXPORT int fstatat(int at, const char *path, struct stat *status, int flags) {
    if (!path || !*path) return syscall(SYS_newfstatat, at, path, status, flags);
    FIND(at, path, FOLLOWS(flags), READ, -1);
    return syscall(SYS_newfstatat, AT_FDCWD, place.real, status, flags);
}
EXPORT int stat(const char *path, struct stat *status) { return fstatat(AT_FDCWD, path, status, 0); }
EXPORT int lstat(const char *path, struct stat *status) { return fstatat(AT_FDCWD, path, status, AT_SYMLINK_NOFOLLOW); }
ALIAS(fstatat64, fstatat)
ALIAS(stat64, stat)
ALIAS(lstat64, lstat)
/* What programs that were built for glibc before 2.33 call. */
#define VERSION __attribute__((unused)) int version
EXPORT int __fxstatat(VERSION, int at, const char *path, struct stat *status, int flags) {
    return fstatat(at, path, status, flags);
}
EXPORT int __xstat(VERSION, const char *path, struct stat *status) { return stat(path, status); }
EXPORT int __lxstat(VERSION, const char *path, struct stat *status) { return lstat(path, status); }
ALIAS(__fxstatat64, __fxstatat)
ALIAS(__xstat64, __xstat)
ALIAS(__lxstat64, __lxstat)

EXPORT int statx(int at, const char *path, int flags, unsigned mask, struct statx *status) {
    if (!path || !*path) return syscall(SYS_statx, at, path, flags, mask, status);
    FIND(at, path, FOLLOWS(flags), READ, -1);
    return syscall(SYS_statx, AT_FDCWD, place.real, flags, mask, status);
}

EXPORT int faccessat(int at, const char *path, int mode, int flags) {
    if (!path || !*path) return NEXT(faccessat)(at, path, mode, flags);
    FIND(at, path, FOLLOWS(flags), ASK, -1);
    return NEXT(faccessat)(AT_FDCWD, place.real, mode, flags);
}
EXPORT int access(const char *path, int mode) { return faccessat(AT_FDCWD, path, mode, 0); }
EXPORT int euidaccess(const char *path, int mode) { return faccessat(AT_FDCWD, path, mode, AT_EACCESS); }
ALIAS(eaccess, euidaccess)

#define READS(type, function, follow, purpose, failure, parameters, ...) \
    EXPORT type function parameters {                                    \
        FIND(AT_FDCWD, path, follow, purpose, failure);                  \
        return NEXT(function)(__VA_ARGS__);                              \
    }
READS(DIR *, opendir, true, LIST, NULL, (const char *path), place.real)
READS(int, chdir, true, LIST, -1, (const char *path), place.real)
READS(int, statfs, true, READ, -1, (const char *path, struct statfs *out), place.real, out)
READS(int, statvfs, true, READ, -1, (const char *path, struct statvfs *out), place.real, out)
READS(long, pathconf, true, READ, -1, (const char *path, int name), place.real, name)
READS(int, inotify_add_watch, true, READ, -1, (int to, const char *path, uint32_t mask), to, place.real, mask)
READS(ssize_t, getxattr, true, READ, -1, (const char *path, const char *key, void *out, size_t size), place.real, key,
      out, size)
READS(ssize_t, lgetxattr, false, READ, -1, (const char *path, const char *key, void *out, size_t size), place.real, key,
      out, size)
READS(ssize_t, listxattr, true, READ, -1, (const char *path, char *out, size_t size), place.real, out, size)
READS(ssize_t, llistxattr, false, READ, -1, (const char *path, char *out, size_t size), place.real, out, size)
READS(int, scandir, true, LIST, -1,
      (const char *path, struct dirent ***out, int (*keep)(const struct dirent *),
       int (*order)(const struct dirent **, const struct dirent **)),
      place.real, out, keep, order)
ALIAS(statfs64, statfs)
ALIAS(statvfs64, statvfs)
ALIAS(scandir64, scandir)

/* A link may be a placeholder, so the caller must ask what it is. */
EXPORT struct dirent *readdir(DIR *folder) {
    struct dirent *entry = NEXT(readdir)(folder);
    if (entry && entry->d_type == DT_LNK) entry->d_type = DT_UNKNOWN;
    return entry;
}
ALIAS(readdir64, readdir)

EXPORT int glob(const char *pattern, int flags, int (*on_error)(const char *, int), glob_t *found) {
    if (!(flags & GLOB_ALTDIRFUNC)) {
        found->gl_opendir = (void *)opendir, found->gl_readdir = (void *)readdir, found->gl_closedir = (void *)closedir;
        found->gl_stat = stat, found->gl_lstat = lstat;
    }
    return NEXT(glob)(pattern, flags | GLOB_ALTDIRFUNC, on_error, found);
}
ALIAS(glob64, glob)

EXPORT ssize_t readlinkat(int at, const char *path, char *out, size_t size) {
    if (path && !*path) return syscall(SYS_readlinkat, at, path, out, size);
    FIND(at, path, false, READ, -1);
    long length = syscall(SYS_readlinkat, AT_FDCWD, place.real, place.name, PATH_MAX - 1);
    if (length < 0) return -1;
    place.name[length] = 0;
    size = strnlen(strip_layer(place.name), size);
    memcpy(out, place.name, size);
    return size;
}
EXPORT ssize_t readlink(const char *path, char *out, size_t size) { return readlinkat(AT_FDCWD, path, out, size); }
ALIAS(__readlink_chk, readlink)
ALIAS(__readlinkat_chk, readlinkat)

EXPORT char *realpath(const char *path, char *out) {
    FIND(AT_FDCWD, path, true, READ, NULL);
    if (syscall(SYS_faccessat, AT_FDCWD, place.real, F_OK)) return NULL;
    if (place.side == SHARED && !NEXT(realpath)(place.real, place.name)) return NULL;
    return out ? strcpy(out, strip_layer(place.name)) : strdup(strip_layer(place.name));
}
EXPORT char *canonicalize_file_name(const char *path) { return realpath(path, NULL); }
ALIAS(__realpath_chk, realpath)

EXPORT char *getcwd(char *out, size_t size) {
    char path[PATH_MAX];
    if (syscall(SYS_getcwd, path, sizeof path) < 0) return NULL;
    size_t needed = strlen(strip_layer(path)) + 1;
    if ((out || size) && size < needed) return errno = ERANGE, NULL;
    if (!out) out = malloc(size ? size : needed);
    return out ? strcpy(out, path) : NULL;
}
EXPORT char *get_current_dir_name(void) { return getcwd(NULL, 0); }
ALIAS(__getcwd_chk, getcwd)

/* The result is not freed: the caller jumps away with it. */
__attribute__((noinline)) static const char *library_path(const char *path) {
    struct place place;
    if (!path || !strchr(path, '/') || strchr(path, '$') || !find(&place, AT_FDCWD, path, true, READ)) return path;
    bool is_as_given = !strcmp(place.name, place.real) && !syscall(SYS_faccessat, AT_FDCWD, path, F_OK);
    return is_as_given ? path : strdup(place.real);
}

EXPORT void *dlopen(const char *path, int flags) { return NEXT(dlopen)(library_path(path), flags); }

/* Resolves paths through the layer, and copies files and folders up into it. */
#include "layer.h"

#include <dirent.h>
#include <linux/fs.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/sendfile.h>

#define LOWER_LINK ".firstfault-lower"
#define PLACEHOLDER "//./"
#define MOST_LINKS 40

static char setting[1 << 15], layer[PATH_MAX], upper[PATH_MAX];
static const char *rules;

static bool fail(int error) { return errno = error, false; }
static int open_real(const char *path, int flags, mode_t mode) {
    return syscall(SYS_openat, AT_FDCWD, path, flags | O_CLOEXEC, mode);
}
static bool stat_real(const char *path, struct stat *status) {
    return !syscall(SYS_newfstatat, AT_FDCWD, path, status, AT_SYMLINK_NOFOLLOW);
}
static bool exists(const char *path) { return stat_real(path, &(struct stat){0}); }
static bool may_write(const char *path) { return !syscall(SYS_faccessat, AT_FDCWD, path, W_OK); }
static bool make_link(const char *target, const char *path) { return !syscall(SYS_symlinkat, target, AT_FDCWD, path); }
static bool move(const char *from, const char *to) { return !syscall(SYS_renameat, AT_FDCWD, from, AT_FDCWD, to); }

static bool read_link(const char *path, char *target) {
    long length = syscall(SYS_readlinkat, AT_FDCWD, path, target, PATH_MAX - 1);
    if (length >= 0) target[length] = 0;
    return length >= 0;
}

bool join(char *out, const char *first, const char *second, const char *third) {
    size_t a = strlen(first), b = strlen(second), c = strlen(third);
    if (a + b + c >= PATH_MAX) return fail(ENAMETOOLONG);
    memmove(out + a + b, third, c + 1); /* first, as it may lie within `out` */
    memmove(out, first, a);
    memcpy(out + a, second, b);
    return true;
}

char *descriptor_path(char out[32], int descriptor) {
    char digits[12] = "", *digit = digits + sizeof digits - 1;
    unsigned rest = descriptor;
    do *--digit = '0' + rest % 10;
    while (rest /= 10);
    return strcat(strcpy(out, "/proc/self/fd/"), digit);
}

/* Another library's constructor may call a hook before ours has run. */
__attribute__((constructor)) static void read_setting(void) {
    const char *value = rules ? NULL : getenv(LAYER_VARIABLE);
    if (!value) return;
    size_t length = strcspn(value, "\n");
    if (strlen(value) + sizeof LAYER_VARIABLE >= sizeof setting || length > PATH_MAX / 2) abort();
    strcat(strcpy(setting, LAYER_VARIABLE "="), value);
    memcpy(layer, value, length);
    join(upper, layer, "/upper", "");
    rules = setting + sizeof LAYER_VARIABLE + length;
}

const char *layer_setting(void) { return read_setting(), rules ? setting : NULL; }

static bool is_within(const char *path, const char *folder, size_t length) {
    return !strncmp(path, folder, length) && (!path[length] || path[length] == '/');
}

static bool is_shared(const char *name) {
    for (const char *rule = rules; *rule; rule += 1 + strcspn(rule + 1, "\n"))
        if (is_within(name, rule + 2, strcspn(rule + 2, "\n"))) return rule[1] == '+';
    return false;
}

char *strip_layer(char *path) {
    size_t length = strlen(upper);
    if (!length || !is_within(path, upper, length)) return path;
    return path[length] ? memmove(path, path + length, strlen(path + length) + 1) : strcpy(path, "/");
}

static bool lower_of(const char *folder, char *lower) {
    return join(lower, folder, "/", LOWER_LINK) && read_link(lower, lower);
}

/* Go down to one entry of the folder that `place` is at. */
static bool descend(struct place *place, const char *entry, char *spare) {
    if (!join(place->name, place->name, "/", entry)) return false;
    if (place->side == UPPER) {
        bool shows_lower = lower_of(place->real, spare); /* before the entry, as another process may be filling it */
        if (!join(place->real, place->real, "/", entry)) return false;
        if (shows_lower && !exists(place->real)) return place->side = LOWER, join(place->real, spare, "/", entry);
        if (read_link(place->real, spare) && !strncmp(spare, PLACEHOLDER, strlen(PLACEHOLDER)))
            place->side = LOWER, strcpy(place->real, spare + strlen(PLACEHOLDER) - 1);
        return true;
    }
    return join(place->real, place->real, "/", entry);
}

/* Resolve the absolute path in `todo`, which is used up. Only its last entry may be missing. */
static bool walk(struct place *place, char *todo, bool follow) {
    char target[PATH_MAX], entry[NAME_MAX + 1];
    int links = 0;
restart:
    place->name[0] = 0, place->side = UPPER;
    strcpy(place->real, upper);
    for (const char *rest = strip_layer(todo); *(rest += strspn(rest, "/"));) {
        size_t length = strcspn(rest, "/"), parent = strlen(place->name);
        if (length > NAME_MAX) return fail(ENAMETOOLONG);
        *(char *)mempcpy(entry, rest, length) = 0;
        rest += length;
        if (!strcmp(entry, ".")) continue;
        if (!strcmp(entry, "..")) {
            if (parent) *strrchr(place->name, '/') = 0;
            if (!join(todo, place->name, "/", rest)) return false;
            goto restart;
        }
        if (!parent && !strcmp(entry, "proc")) { /* whose links only the kernel can follow */
            place->side = SHARED;
            return join(place->name, "/proc", "", rest) && strcpy(place->real, place->name);
        }
        if (!descend(place, entry, target)) return false;
        if (!*rest && !follow) break;
        if (!read_link(is_shared(place->name) ? place->name : place->real, target)) {
            if (errno != EINVAL && rest[strspn(rest, "/")]) return false;
            continue;
        }
        if (++links > MOST_LINKS) return fail(ELOOP);
        place->name[*target == '/' ? 0 : parent] = 0;
        if (*target != '/' && !join(target, place->name, "/", target)) return false;
        if (!join(todo, target, "", rest)) return false;
        goto restart;
    }
    if (is_shared(place->name)) place->side = SHARED, strcpy(place->real, place->name);
    if (!*place->name) strcpy(place->name, "/");
    return true;
}

static bool copy_file(const char *from, const char *to, const struct stat *status, bool contents) {
    int out = open_real(to, O_WRONLY | O_CREAT | O_EXCL, 0600), in = contents ? open_real(from, O_RDONLY, 0) : -1;
    ssize_t sent = out < 0 || (contents && in < 0) ? -1 : 0;
    if (!sent && contents && ioctl(out, FICLONE, in))
        while ((sent = sendfile(out, in, NULL, 1 << 30)) > 0 || (sent < 0 && errno == EINTR)) {}
    int error = errno;
    syscall(SYS_fchown, out, status->st_uid, status->st_gid);
    syscall(SYS_fchmod, out, status->st_mode & 07777);
    syscall(SYS_utimensat, out, NULL, (struct timespec[]){status->st_atim, status->st_mtim}, 0);
    syscall(SYS_close, in), syscall(SYS_close, out);
    return !sent || fail(error);
}

enum copy { NO_COPY, EMPTY_COPY, FULL_COPY };

/* Make `to` in the layer stand for the real `from`. It appears whole, for those that read without the lock. */
static bool copy_up(const char *from, const char *to, enum copy copy) {
    char draft[PATH_MAX], text[PATH_MAX];
    struct stat status;
    if (!stat_real(from, &status)) return false;
    if (S_ISLNK(status.st_mode)) return read_link(from, text) && make_link(text, to);
    if (!S_ISDIR(status.st_mode) && (!copy || !S_ISREG(status.st_mode)))
        return exists(to) || (join(text, PLACEHOLDER, "", from + 1) && make_link(text, to));
    join(draft, layer, S_ISDIR(status.st_mode) ? "/draft-folder" : "/draft", "");
    if (S_ISDIR(status.st_mode)) {
        syscall(SYS_mkdirat, AT_FDCWD, draft, 0700);
        join(text, draft, "/", LOWER_LINK);
        syscall(SYS_unlinkat, AT_FDCWD, text, 0); /* left by a process that was killed */
        return make_link(from, text) && !syscall(SYS_fchmodat, AT_FDCWD, draft, (status.st_mode & 07777) | 0700) &&
               move(draft, to);
    }
    syscall(SYS_unlinkat, AT_FDCWD, draft, 0);
    return copy_file(from, draft, &status, copy == FULL_COPY) && move(draft, to);
}

/* Give a folder of the layer an entry for each of the real one's. */
static bool fill(const char *folder) {
    char lower[PATH_MAX], from[PATH_MAX], to[PATH_MAX];
    _Alignas(struct dirent64) char entries[2048];
    if (!lower_of(folder, lower)) return true;
    int listing = open_real(lower, O_RDONLY | O_DIRECTORY, 0);
    if (listing < 0) return false;
    long size;
    bool ok = true;
    while (ok && (size = syscall(SYS_getdents64, listing, entries, sizeof entries)) > 0)
        for (long at = 0; ok && at < size; at += ((struct dirent64 *)(entries + at))->d_reclen) {
            const char *entry = ((struct dirent64 *)(entries + at))->d_name;
            ok = join(from, strcmp(lower, "/") ? lower : "", "/", entry) && join(to, folder, "/", entry) &&
                 (exists(to) || copy_up(from, to, NO_COPY) || !exists(from));
        }
    int error = errno;
    syscall(SYS_close, listing);
    if (!ok || size < 0) return fail(error);
    return join(to, folder, "/", LOWER_LINK) && !syscall(SYS_unlinkat, AT_FDCWD, to, 0);
}

/* Make the folders of the layer that lead to `name`, and leave the last of them in `folder`. */
static bool copy_parents(const char *name, char *folder) {
    char lower[PATH_MAX];
    strcpy(folder, upper);
    for (const char *end; (end = strchr(name + 1, '/')); name = end) {
        bool shows_lower = lower_of(folder, lower);
        size_t length = end - name;
        if (strlen(folder) + length >= PATH_MAX || (shows_lower && strlen(lower) + length >= PATH_MAX))
            return fail(ENAMETOOLONG);
        if (exists(strncat(folder, name, length))) continue;
        if (!shows_lower || !copy_up(strncat(lower, name, length) + (lower[1] == '/'), folder, NO_COPY)) return false;
    }
    return true;
}

/* Bring what `purpose` will change into the layer. The caller holds the lock. */
static bool prepare(struct place *place, enum purpose purpose) {
    char folder[PATH_MAX], lower[PATH_MAX];
    struct stat status;
    bool present = stat_real(place->real, &status), leaves = purpose >= MOVE;
    if (!present && errno != ENOENT) return false;
    if (!copy_parents(place->name, folder)) return false;
    bool shows_lower = lower_of(folder, lower);
    if ((leaves || !present) && shows_lower && !may_write(lower)) return false;
    if (leaves && shows_lower && join(lower, lower, "", strrchr(place->name, '/')) && exists(lower) && !fill(folder))
        return false;
    if (!join(folder, upper, "", place->name)) return false;
    if (present && place->side == LOWER && !leaves) {
        if (purpose >= WRITE && purpose <= REPLACE && !may_write(place->real)) return false;
        if (!copy_up(place->real, folder, purpose == REPLACE ? EMPTY_COPY : FULL_COPY)) return false;
    }
    place->side = UPPER;
    strcpy(place->real, folder);
    return !present || !S_ISDIR(status.st_mode) || (purpose != LIST && purpose != REMOVE) || fill(folder);
}

/* Whether the call can go to `place->real` as it is: it changes no real file there, or fails. */
static bool is_ready(const struct place *place, enum purpose purpose) {
    char lower[PATH_MAX];
    struct stat status;
    if (place->side == SHARED || purpose <= ASK) return true;
    if (purpose == LIST && place->side == UPPER) return !lower_of(place->real, lower);
    if (purpose == LIST && !strcmp(place->name, place->real)) return true;
    if (!stat_real(place->real, &status)) return place->side == UPPER && purpose < MOVE;
    /* A descriptor of a real folder would not tell that one above it has been renamed. */
    if (purpose == LIST) return !S_ISDIR(status.st_mode);
    if (purpose >= MOVE) return false;
    if (place->side == UPPER || purpose == ADD) return true;
    return !S_ISREG(status.st_mode) && (purpose != ALTER || !(S_ISDIR(status.st_mode) || S_ISLNK(status.st_mode)));
}

static bool locate(struct place *place, int at, const char *path, bool follow) {
    char todo[PATH_MAX] = "", link[32];
    if (*path != '/' &&
        !(at == AT_FDCWD ? syscall(SYS_getcwd, todo, PATH_MAX) > 0 : read_link(descriptor_path(link, at), todo)))
        return fail(at == AT_FDCWD ? errno : EBADF);
    if (*path != '/' && *todo != '/') return fail(ENOTDIR);
    return join(todo, todo, *todo ? "/" : "", path) && walk(place, todo, follow);
}

bool find(struct place *place, int at, const char *path, bool follow, enum purpose purpose) {
    if (!path || !*path) return fail(path ? ENOENT : EFAULT);
    int program_errno = errno;
    if (!layer_setting()) abort(); /* with no layer to write to, the real files would be changed */
    if (!locate(place, at, path, follow)) return false;
    if (!is_ready(place, purpose)) {
        if ((purpose == LIST || purpose == WRITE || purpose == ALTER) && !exists(place->real)) return false;
        sigset_t all, before; /* a handler that opens a file would wait for this lock for ever */
        sigfillset(&all);
        sigprocmask(SIG_SETMASK, &all, &before);
        int lock = open_real(layer, O_RDONLY | O_DIRECTORY, 0);
        flock(lock, LOCK_EX);
        bool ok = lock >= 0 && locate(place, at, path, follow) && (is_ready(place, purpose) || prepare(place, purpose));
        int error = errno;
        flock(lock, LOCK_UN); /* a child that was forked meanwhile has the descriptor too */
        syscall(SYS_close, lock);
        sigprocmask(SIG_SETMASK, &before, NULL);
        if (!ok) return fail(error);
    }
    char lower[PATH_MAX];
    if (purpose == ASK && place->side == UPPER && lower_of(place->real, lower)) strcpy(place->real, lower);
    errno = program_errno;
    return path[strlen(path) - 1] != '/' || join(place->real, place->real, "/", "");
}

bool report_uncovered(const char *program) {
    char path[PATH_MAX];
    if (join(path, layer, "/uncovered", "")) make_link(program, path);
    return join(path, layer, "/confined", "") && exists(path);
}

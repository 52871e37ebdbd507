/* A copy-on-write layer over the file system, kept by redirecting libc's calls.
 *
 * FIRSTFAULT_LAYER holds lines: the layer's folder, then rules, longest first: "+PATH" is written in place and "-PATH"
 * is not. What the program changes at /a/b is kept at LAYER/upper/a/b, where
 *   - a folder with a link named LOWER_LINK also shows the entries of the real folder that the link names;
 *   - a symbolic link that begins with PLACEHOLDER stands for a real file that has not changed.
 * Before a folder is listed or loses a real entry, it is filled with placeholders and its LOWER_LINK is removed.
 *
 * layer.c allocates nothing and makes its own system calls, so it is safe after vfork and in a signal handler. */
#pragma once
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define EXPORT __attribute__((visibility("default")))
#define ALIAS(other, function) \
    __asm__(".globl " #other "\n.type " #other ", %function\n.set " #other ", " #function);
#define NEXT(function)                                   \
    ({                                                   \
        static __typeof__(&function) next;               \
        if (!next) next = dlsym(RTLD_NEXT, #function);   \
        next;                                            \
    })
#define LAYER_VARIABLE "FIRSTFAULT_LAYER"

enum purpose {
    READ,
    ASK, /* for permission, which a folder of the layer would give more freely than the real one */
    LIST, /* read, and it may be a folder whose entries are wanted */
    WRITE, /* change an existing file's contents */
    CREATE, /* the same, and it may be new */
    REPLACE, /* the same, and the old contents are not wanted */
    ADD, /* make a new entry, which fails if there is one */
    ALTER, /* change the mode, owner, times or attributes */
    MOVE, /* take the entry out of its folder */
    REMOVE, /* the same, and a folder must be empty */
};

struct place {
    char name[PATH_MAX]; /* absolute, without links, as the program knows it */
    char real[PATH_MAX]; /* what to give the kernel */
    enum { SHARED, LOWER, UPPER } side;
};

/* Find `path`, relative to the descriptor `at`, and prepare it. On failure, return false with errno set. */
bool find(struct place *place, int at, const char *path, bool follow, enum purpose purpose);
/* Turn a path within the layer into the program's name for it, in place. */
char *strip_layer(char *path);
/* "FIRSTFAULT_LAYER=...", as the process was given it, or NULL. */
const char *layer_setting(void);
/* Tell `diagnose` of a program that this library cannot be loaded into. Returns whether it is safe to run. */
bool report_uncovered(const char *program);
bool join(char *out, const char *first, const char *second, const char *third);
char *descriptor_path(char out[32], int descriptor);

/* Declares `place`, or returns `failure` from the hook. */
#define FIND(at, path, follow, purpose, failure) \
    struct place place;                          \
    if (!find(&place, at, path, follow, purpose)) return failure
#define FOLLOWS(flags) (!((flags) & AT_SYMLINK_NOFOLLOW))

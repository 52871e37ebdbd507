/* Starts programs from the layer, and keeps this library in them whatever environment they are given. */
#include <elf.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "layer.h"

#define PRELOAD "LD_PRELOAD="

static const char *own_path;

__attribute__((constructor)) static void find_own_path(void) {
    Dl_info library;
    if (dladdr(&own_path, &library)) own_path = library.dli_fname;
}

/* Whether the loader would put this library into a program, and the program would then go through libc. */
EXPORT bool firstfault_covers(const char *path) {
    union {
        Elf64_Ehdr elf;
        char bytes[4096];
    } head = {.bytes = ""};
    struct stat status = {0};
    int file = syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0) return errno != EACCES;
    long size = syscall(SYS_read, file, head.bytes, sizeof head.bytes - 1);
    syscall(SYS_fstat, file, &status), syscall(SYS_close, file);
    if (!strncmp(head.bytes, "#!", 2)) {
        char *interpreter = head.bytes + 2 + strspn(head.bytes + 2, " \t");
        interpreter[strcspn(interpreter, " \t\n")] = 0;
        return !strcmp(interpreter, path) || firstfault_covers(interpreter);
    }
    if (size < (long)sizeof head.elf || memcmp(head.bytes, ELFMAG, SELFMAG)) return true;
    if (status.st_mode & S_ISUID && status.st_uid != getuid()) return false;
    if (status.st_mode & S_ISGID && status.st_gid != getgid()) return false;
    if (head.elf.e_ident[EI_CLASS] != ELFCLASS64) return false;
    if (memmem(head.bytes, size, "\4\0\0\0Go\0\0", 8)) return false; /* Go's note: it makes its own system calls */
    if (head.elf.e_phoff > (size_t)size) return false;
    for (size_t i = 0, at = head.elf.e_phoff; i < head.elf.e_phnum && at + sizeof(Elf64_Phdr) <= (size_t)size;
         i++, at += sizeof(Elf64_Phdr))
        if (((Elf64_Phdr *)(head.bytes + at))->p_type == PT_INTERP) return true;
    return false;
}

/* `ldconfig -p` is static and only reads. Triton and ctypes find libraries with it. */
static bool only_lists_libraries(const char *path, char *const argv[]) {
    return !strncmp(strrchr(path, '/'), "/ldconfig", strlen("/ldconfig")) && argv[0] && argv[1] &&
           !strcmp(argv[1], "-p");
}

struct spawning {
    pid_t *pid;
    const posix_spawn_file_actions_t *actions;
    const posix_spawnattr_t *attributes;
};

/* Spawn it or, with no `spawning`, become it. Returns an error number. */
static int start(const char *path, char *const argv[], char *const given[], const struct spawning *spawning) {
    FIND(AT_FDCWD, path, true, READ, errno);
    if (syscall(SYS_faccessat, AT_FDCWD, place.real, X_OK)) return errno;
    if (!firstfault_covers(place.real) && !only_lists_libraries(place.real, argv) && !report_uncovered(place.name))
        return EPERM;
    /* The path as given, where that will do: a script and a virtual environment's Python find their files by it. */
    if (strcmp(place.name, place.real) || syscall(SYS_faccessat, AT_FDCWD, path, X_OK))
        path = find(&place, AT_FDCWD, path, strcmp(place.name, place.real), READ) ? place.real : path;

    size_t count = 0, kept = 0;
    while (given && given[count]) count++;
    char *environment[count + 3];
    const char *others = "";
    for (size_t i = 0; i < count; i++)
        if (!strncmp(given[i], PRELOAD, strlen(PRELOAD))) others = given[i] + strlen(PRELOAD);
        else if (strncmp(given[i], LAYER_VARIABLE "=", sizeof LAYER_VARIABLE)) environment[kept++] = given[i];
    char preload[sizeof PRELOAD + strlen(others) + 1 + strlen(own_path)];
    strcat(strcpy(preload, PRELOAD), others);
    if (!strstr(others, own_path)) strcat(strcat(preload, *others ? ":" : ""), own_path);
    environment[kept++] = preload, environment[kept++] = (char *)layer_setting(), environment[kept] = NULL;
    if (spawning)
        return NEXT(posix_spawn)(spawning->pid, path, spawning->actions, spawning->attributes, argv, environment);
    return syscall(SYS_execve, path, argv, environment), errno;
}

static int search_and_start(const char *name, char *const argv[], char *const environment[],
                            const struct spawning *spawning) {
    char path[PATH_MAX];
    int error = ENOENT;
    const char *folders = strchr(name, '/') ? "" : getenv("PATH") ? getenv("PATH") : "/bin:/usr/bin";
    do {
        size_t length = strcspn(folders, ":");
        *(char *)mempcpy(path, folders, length < PATH_MAX ? length : 0) = 0;
        folders += length;
        int result = join(path, path, length ? "/" : "", name) ? start(path, argv, environment, spawning) : errno;
        if (result == ENOEXEC && !spawning) { /* a script with no #! */
            size_t count = 0;
            while (argv[count]) count++;
            char *words[count + 3];
            words[0] = "/bin/sh", words[1] = path, words[2] = NULL;
            memcpy(words + 2, argv + 1, count * sizeof *argv);
            return start(words[0], words, environment, NULL);
        }
        if (result != ENOENT && result != ENOTDIR && (error = result) != EACCES) break;
    } while (*folders++);
    return error;
}

EXPORT int execve(const char *path, char *const argv[], char *const environment[]) {
    return errno = start(path, argv, environment, NULL), -1;
}
EXPORT int execvpe(const char *name, char *const argv[], char *const environment[]) {
    return errno = search_and_start(name, argv, environment, NULL), -1;
}
EXPORT int execv(const char *path, char *const argv[]) { return errno = start(path, argv, environ, NULL), -1; }
EXPORT int execvp(const char *name, char *const argv[]) {
    return errno = search_and_start(name, argv, environ, NULL), -1;
}
EXPORT int fexecve(int file, char *const argv[], char *const environment[]) {
    return execve(descriptor_path((char[32]){0}, file), argv, environment);
}

#define LISTED(function, call, environment)                              \
    EXPORT int function(const char *name, const char *first, ...) {      \
        va_list rest;                                                    \
        size_t count = 1;                                                \
        va_start(rest, first);                                           \
        while (va_arg(rest, char *)) count++;                            \
        va_end(rest);                                                    \
        char *argv[count + 1];                                           \
        argv[0] = (char *)first;                                         \
        va_start(rest, first);                                           \
        for (size_t i = 1; i <= count; i++) argv[i] = va_arg(rest, char *); \
        errno = call(name, argv, environment, NULL);                     \
        va_end(rest);                                                    \
        return -1;                                                       \
    }
LISTED(execl, start, environ)
LISTED(execlp, search_and_start, environ)
LISTED(execle, start, va_arg(rest, char **))

#define SPAWN(function, call)                                                                                 \
    EXPORT int function(pid_t *pid, const char *name, const posix_spawn_file_actions_t *actions,              \
                        const posix_spawnattr_t *attributes, char *const argv[], char *const environment[]) { \
        return call(name, argv, environment, &(struct spawning){pid, actions, attributes});                   \
    }
SPAWN(posix_spawn, start)
SPAWN(posix_spawnp, search_and_start)

/* libc starts these shells itself, with the process's environment, which the program may have cleared. */
static void restore_environment(void) {
    const char *preload = getenv("LD_PRELOAD");
    if (!preload || !strstr(preload, own_path)) setenv("LD_PRELOAD", own_path, true);
    if (!getenv(LAYER_VARIABLE)) putenv((char *)layer_setting());
}

EXPORT int system(const char *command) { return restore_environment(), NEXT(system)(command); }
EXPORT FILE *popen(const char *command, const char *mode) { return restore_environment(), NEXT(popen)(command, mode); }

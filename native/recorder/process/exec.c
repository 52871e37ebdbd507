/* Every way in which libc starts a program, to note those that the recorder will not be in.
 * libc's functions call one another directly, so each needs its own hook. */
#include <spawn.h>
#include <stdarg.h>

#include "process/preload_check.h"

#define SHELL "/bin/sh"

HIDES(execve)
HIDES(execv)
HIDES(execvp)
HIDES(execvpe)
HIDES(fexecve)
/* The first version of these gives a file that has no `#!` to the shell. */
HIDES_VERSION(posix_spawn, "GLIBC_2.15")
HIDES_VERSION(posix_spawnp, "GLIBC_2.15")
HIDES(system)
HIDES(popen)

/* What a shell is asked to do says more than its name. */
static const char *shell_command(char *const argv[]) {
    return argv && argv[0] && argv[1] && !strcmp(argv[1], "-c") ? argv[2] : NULL;
}

static void note_exec(const char *name, bool search, char *const argv[], char *const environment[]) {
    enum preload_failure failure = preload_failure_of(name, search, environment);
    if (failure)
        journal_add("unhooked", (struct entry){now(), getpid(), getppid(), failure, {name, shell_command(argv)}});
}

EXPORT int execve(const char *path, char *const argv[], char *const environment[]) {
    note_exec(path, false, argv, environment);
    return NEXT(execve)(path, argv, environment);
}

EXPORT int execv(const char *path, char *const argv[]) {
    note_exec(path, false, argv, environ);
    return NEXT(execv)(path, argv);
}

EXPORT int execvp(const char *name, char *const argv[]) {
    note_exec(name, true, argv, environ);
    return NEXT(execvp)(name, argv);
}

EXPORT int execvpe(const char *name, char *const argv[], char *const environment[]) {
    note_exec(name, true, argv, environment);
    return NEXT(execvpe)(name, argv, environment);
}

EXPORT int fexecve(int file, char *const argv[], char *const environment[]) {
    char path[DESCRIPTOR_PATH_MAX];
    note_exec(descriptor_path(path, file), false, argv, environment);
    return NEXT(fexecve)(file, argv, environment);
}

static size_t count_arguments(const char *first, va_list rest) {
    va_list copy;
    va_copy(copy, rest);
    size_t count = 0;
    for (const char *argument = first; argument; argument = va_arg(copy, const char *)) count++;
    va_end(copy);
    return count;
}

enum listed { EXECL, EXECLP, EXECLE };

static int exec_listed(enum listed kind, const char *name, const char *first, va_list rest) {
    size_t count = count_arguments(first, rest);
    char *argv[count + 1];
    argv[0] = (char *)first;
    for (size_t i = 1; i <= count; i++) argv[i] = va_arg(rest, char *);
    if (kind == EXECLE) return execve(name, argv, va_arg(rest, char **));
    return kind == EXECLP ? execvp(name, argv) : execv(name, argv);
}

#define LISTED(function, kind)                                    \
    EXPORT int function(const char *name, const char *first, ...) { \
        va_list rest;                                             \
        va_start(rest, first);                                    \
        int result = exec_listed(kind, name, first, rest);        \
        va_end(rest);                                             \
        return result;                                            \
    }

LISTED(execl, EXECL)
LISTED(execlp, EXECLP)
LISTED(execle, EXECLE)

#define SPAWN(function, search)                                                                                    \
    EXPORT int function(pid_t *pid, const char *name, const posix_spawn_file_actions_t *actions,                   \
                        const posix_spawnattr_t *attributes, char *const argv[], char *const environment[]) {      \
        struct entry entry = {now(), 0, getpid(), preload_failure_of(name, search, environment), {name, shell_command(argv)}}; \
        pid_t *child = pid ? pid : &entry.pid;                                                                     \
        int error = NEXT(function)(child, name, actions, attributes, argv, environment);                           \
        if (!error && entry.number) entry.pid = *child, journal_add("unhooked", entry);                            \
        return error;                                                                                              \
    }

SPAWN(posix_spawn, false)
SPAWN(posix_spawnp, true)

static void note_shell(const char *command) {
    enum preload_failure failure = command ? preload_failure_of(SHELL, false, environ) : WILL_LOAD;
    if (failure == ENVIRONMENT_CLEARED)
        journal_add("unhooked", (struct entry){now(), 0, getpid(), failure, {SHELL, command}});
}

EXPORT int system(const char *command) {
    note_shell(command);
    return NEXT(system)(command);
}

EXPORT FILE *popen(const char *command, const char *mode) {
    note_shell(command);
    return NEXT(popen)(command, mode);
}

/* What the recorder does when a new program starts. */
#include <fcntl.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "process/journal.h"

/* AddressSanitizer asks for this. `run` also sets the option in ASAN_OPTIONS, but scripts overwrite that. */
EXPORT const char *__asan_default_options(void) { return "verify_asan_link_order=0"; }

static bool is_python(void) { return !strncmp(program_invocation_short_name, "python", strlen("python")); }

/* `PYTHONPATH=. python train.py` in a script would drop the Python hooks. Python has not read the variable yet. */
static void keep_python_hooks(void) {
    const char *startup = getenv("FIRSTFAULT_PYTHON_STARTUP"), *path = getenv("PYTHONPATH");
    if (!startup || !is_python()) return;
    if (!path) path = "";
    size_t length = strlen(startup);
    if (!strncmp(path, startup, length) && (path[length] == ':' || !path[length])) return;
    char *joined;
    if (asprintf(&joined, "%s%s%s", startup, *path ? ":" : "", path) < 0) return;
    setenv("PYTHONPATH", joined, true);
    free(joined);
}

/* The first words after the program's name, each ended by a unit separator. Only glibc passes them to constructors. */
static const char *read_arguments(char *text, size_t size) {
    int file = syscall(SYS_openat, AT_FDCWD, "/proc/self/cmdline", O_RDONLY | O_CLOEXEC);
    if (file < 0) return NULL;
    ssize_t length = syscall(SYS_read, file, text, size - 1);
    syscall(SYS_close, file);
    char *name_end = length > 0 ? memchr(text, '\0', length) : NULL;
    if (!name_end) return NULL;
    for (char *at = name_end; at < text + length; at++)
        if (!*at) *at = '\x1f';
    text[length] = '\0';
    return name_end + 1;
}

/* Where Yama lets only ancestors read a process, also admit the watcher's helper, which reads the stacks of a stall.
 * The variable has the watcher's process id, and the namespace in which that id holds. */
static void admit_stack_reader(void) {
    static unsigned long watcher, namespace;
    const char *value = watcher ? NULL : getenv("FIRSTFAULT_WATCHER");
    if (value && sscanf(value, "%lu %lu", &watcher, &namespace) == 2) pthread_atfork(NULL, NULL, admit_stack_reader);
    struct stat own;
    int program_errno = errno;
    if (watcher && syscall(SYS_newfstatat, AT_FDCWD, "/proc/self/ns/pid", &own, 0) == 0 && own.st_ino == namespace)
        prctl(PR_SET_PTRACER, watcher, 0, 0, 0);
    errno = program_errno;
}

__attribute__((constructor)) static void note_startup(void) {
    if (!run_folder()) return;
    int program_errno = errno;
    char words[512];
    const char *arguments = is_python() ? read_arguments(words, sizeof words) : NULL;
    journal_add("starts", (struct entry){now(), getpid(), getppid(), .texts = {program_invocation_name, arguments}});
    keep_python_hooks();
    admit_stack_reader();
    errno = program_errno;
}

/* Answers questions about the foreground job that are put to the pseudo-terminal which carries the program's output.
 * It is nobody's controlling terminal, so a shell would go without job control, and scp without its progress meter. */
#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "process/journal.h"

HIDES(tcgetpgrp)
HIDES(tcsetpgrp)

static unsigned long long stand_in; /* its device number, from watch/program.py */

__attribute__((constructor)) static void find_stand_in(void) {
    const char *device = getenv("FIRSTFAULT_TERMINAL");
    if (device) stand_in = strtoull(device, NULL, 10);
}

static bool is_stand_in(int file) {
    struct stat status;
    return stand_in && !fstat(file, &status) && S_ISCHR(status.st_mode) && status.st_rdev == stand_in;
}

static int ask_real_terminal(unsigned long request, pid_t *group) {
    int terminal = syscall(SYS_openat, AT_FDCWD, "/dev/tty", O_RDWR | O_CLOEXEC);
    if (terminal < 0) return errno = ENOTTY, -1;
    int result = ioctl(terminal, request, group);
    syscall(SYS_close, terminal);
    return result;
}

EXPORT pid_t tcgetpgrp(int file) {
    pid_t group;
    if (!is_stand_in(file)) return NEXT(tcgetpgrp)(file);
    return ask_real_terminal(TIOCGPGRP, &group) ? -1 : group;
}

EXPORT int tcsetpgrp(int file, pid_t group) {
    return is_stand_in(file) ? ask_real_terminal(TIOCSPGRP, &group) : NEXT(tcsetpgrp)(file, group);
}

/* Notes each child that a signal ended or that exited with an error, as its parent learns of it: scripts and launchers
 * often keep that to themselves. Nothing here touches the child, so its handlers and core dump stay as they were. */
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "process/journal.h"

HIDES(wait)
HIDES(waitpid)
HIDES(wait3)
HIDES(wait4)
HIDES(waitid)
HIDES(kill)
HIDES(killpg)

static void note_death(pid_t child, int signal) {
    /* These end children all the time, in healthy jobs. */
    if (signal == SIGPIPE || signal == SIGTERM || signal == SIGINT || signal == SIGHUP) return;
    journal_add("deaths", (struct entry){now(), child, getpid(), signal, {program_invocation_name}});
}

static void note_exit(pid_t child, int status) {
    if (status) journal_add("exits", (struct entry){now(), child, getpid(), status, {program_invocation_name}});
}

static pid_t reaped(pid_t child, const int *status) {
    if (child > 0 && WIFSIGNALED(*status)) note_death(child, WTERMSIG(*status));
    if (child > 0 && WIFEXITED(*status)) note_exit(child, WEXITSTATUS(*status));
    return child;
}

/* The caller may not want the status. */
#define WANT(status) \
    int own_status;  \
    if (!status) status = &own_status

EXPORT pid_t wait(int *status) {
    WANT(status);
    return reaped(NEXT(wait)(status), status);
}

EXPORT pid_t waitpid(pid_t pid, int *status, int options) {
    WANT(status);
    return reaped(NEXT(waitpid)(pid, status, options), status);
}

EXPORT pid_t wait3(int *status, int options, struct rusage *usage) {
    WANT(status);
    return reaped(NEXT(wait3)(status, options, usage), status);
}

EXPORT pid_t wait4(pid_t pid, int *status, int options, struct rusage *usage) {
    WANT(status);
    return reaped(NEXT(wait4)(pid, status, options, usage), status);
}

EXPORT int waitid(idtype_t kind, id_t id, siginfo_t *child, int options) {
    int result = NEXT(waitid)(kind, id, child, options);
    if (!result && child && child->si_pid && (child->si_code == CLD_KILLED || child->si_code == CLD_DUMPED))
        note_death(child->si_pid, child->si_status);
    if (!result && child && child->si_pid && child->si_code == CLD_EXITED) note_exit(child->si_pid, child->si_status);
    return result;
}

/* A process that the job itself told to end has not failed. A target of 0 stands for any group. */
static void note_kill(pid_t target, int signal) {
    bool ends = signal == SIGTERM || signal == SIGKILL || signal == SIGINT || signal == SIGHUP || signal == SIGQUIT;
    if (ends && target != getpid())
        journal_add("kills", (struct entry){now(), target > 0 ? target : 0, getpid(), signal, {""}});
}

EXPORT int kill(pid_t target, int signal) {
    note_kill(target, signal);
    return NEXT(kill)(target, signal);
}

EXPORT int killpg(pid_t group, int signal) {
    note_kill(0, signal);
    return NEXT(killpg)(group, signal);
}

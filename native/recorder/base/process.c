/* This process's folder, its rank and the clock. */
#include <fcntl.h>
#include <sys/stat.h>
#include <time.h>

#include "base/recorder.h"

static char run[PATH_MAX - 128], folder[PATH_MAX - 64];

uint64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_REALTIME, &time);
    return time.tv_sec * UINT64_C(1000000000) + time.tv_nsec;
}

const char *run_folder(void) {
    if (!run[0]) {
        const char *path = getenv("FIRSTFAULT_RUN");
        if (path && strlen(path) < sizeof run) strcpy(run, path);
    }
    return run[0] ? run : NULL;
}

/* Before the program can clear its own environment. */
__attribute__((constructor)) static void remember_run_folder(void) { run_folder(); }

bool process_file(char *path, const char *name) {
    return folder[0] && snprintf(path, PATH_MAX, "%s/%s", folder, name) < PATH_MAX;
}

static int64_t number_in(const char *variable) {
    const char *value = getenv(variable);
    return value && *value >= '0' && *value <= '9' ? atoll(value) : -1;
}

int launcher_rank(void) {
    /* Innermost launcher first: torchrun often runs under mpirun or srun. */
    static const char *const names[] = {"RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK"};
    for (size_t i = 0; i < COUNT(names); i++)
        if (number_in(names[i]) >= 0) return number_in(names[i]);
    /* A batch script and an interactive shell have SLURM_PROCID=0 too, and a task's workers all inherit theirs. */
    int64_t step = number_in("SLURM_STEP_ID");
    bool is_task = step >= 0 && step < 0xFFFFFFF0 && !getenv("SLURM_PTY_PORT");
    if (is_task && number_in("SLURM_STEP_NUM_TASKS") != 1) return number_in("SLURM_PROCID");
    return number_in("NODE_RANK") <= 0 ? number_in("LOCAL_RANK") : -1;
}

bool make_process_folder(void) {
    snprintf(folder, sizeof folder, "%s/processes", run);
    mkdir(folder, 0700);
    /* An exec, or a pid that comes round again, gets the next number. */
    for (unsigned number = 0;; number++) {
        snprintf(folder, sizeof folder, "%s/processes/%d-%u", run, getpid(), number);
        if (mkdir(folder, 0700) == 0) return true;
        if (errno != EEXIST) break;
    }
    /* An empty file in the folder's place needs no block, so it can be left even on a full disk. */
    mknod(folder, S_IFREG | 0600, 0);
    folder[0] = '\0';
    return false;
}

AFTER_FORK(forget_folder) { folder[0] = '\0'; }

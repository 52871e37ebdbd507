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

int launcher_rank(void) {
    /* Innermost launcher first: torchrun often runs under mpirun or srun. */
    static const char *const names[] = {"RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID"};
    for (size_t i = 0; i < COUNT(names); i++) {
        const char *value = getenv(names[i]);
        if (value && *value >= '0' && *value <= '9') return atoi(value);
    }
    return -1;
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

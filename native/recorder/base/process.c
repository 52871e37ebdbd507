/* This process's folder, its identity, the lock, and what happens at a fork. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "record/records.h"
#include "base/map.h"

ROW(process, uint64_t started; int32_t pid; int32_t parent; int32_t rank; text_id host; text_id program;);
ROW(unwatched, text_id what;);

static struct table identity = TABLE("process", process, 1);
static struct table unwatched = TABLE("unwatched", unwatched, 256);

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic enum { NOT_STARTED, RECORDING, OFF } state;
static char run[PATH_MAX - 128], folder[PATH_MAX - 64];
static THREAD_LOCAL uint32_t cached_thread_id;

static void start_afresh_in_child(void);

/* No sooner than needed: we allocate while locked, so a fork must take our lock before an allocator's. */
static void handle_forks(void) { pthread_atfork(recorder_lock, recorder_unlock, start_afresh_in_child); }

void recorder_lock(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, handle_forks);
    pthread_mutex_lock(&lock);
}

void recorder_unlock(void) { pthread_mutex_unlock(&lock); }

bool recorder_lock_within(int milliseconds) {
    for (int tries = milliseconds * 10; pthread_mutex_trylock(&lock); usleep(100))
        if (!tries--) return false;
    return true;
}

uint64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_REALTIME, &time);
    return time.tv_sec * UINT64_C(1000000000) + time.tv_nsec;
}

uint32_t thread_id(void) {
    if (!cached_thread_id) cached_thread_id = syscall(SYS_gettid);
    return cached_thread_id;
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

static void start_afresh_in_child(void) {
    records_forget();
    maps_forget();
    tables_forget();
    folder[0] = '\0';
    cached_thread_id = 0;
    state = NOT_STARTED;
    recorder_unlock();
}

static bool make_folder(void) {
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

static bool begin(void) {
    if (!run_folder()) return false;
    struct process *row = make_folder() ? table_add(&identity) : NULL;
    if (!row) return false;
    char host[HOST_NAME_MAX + 1] = "";
    gethostname(host, sizeof host - 1);
    *row = (struct process){now(), getpid(), getppid(), launcher_rank(), intern(host), intern(program_invocation_name)};
    return true;
}

bool recorder_start(void) {
    if (state == NOT_STARTED) {
        int program_errno = errno;
        recorder_lock();
        if (state == NOT_STARTED) state = begin() ? RECORDING : OFF;
        recorder_unlock();
        errno = program_errno;
    }
    return state == RECORDING;
}

void report_unwatched(const char *what) {
    static struct map reported;
    if (!recorder_start()) return;
    recorder_lock();
    text_id text = intern(what);
    struct unwatched *row = map_get(&reported, text) ? NULL : table_add(&unwatched);
    if (row) {
        row->what = text;
        map_put(&reported, text, row);
    }
    recorder_unlock();
}

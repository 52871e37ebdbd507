/* Starts recording at a process's first GPU call, and lists what goes unwatched. */

#include "base/map.h"
#include "base/table.h"

ROW(process, uint64_t started; int32_t pid; int32_t parent; int32_t rank; text_id host; text_id program;);
ROW(unwatched, text_id what;);

static struct table identity = TABLE("process", process, 1);
static struct table unwatched = TABLE("unwatched", unwatched, 256);
static _Atomic enum { NOT_STARTED, RECORDING, OFF } state;

AFTER_FORK(start_again) { state = NOT_STARTED; }

static bool begin(void) {
    if (!run_folder()) return false;
    struct process *row = make_process_folder() ? table_add(&identity) : NULL;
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

/* --hang-after: ends the process when a device has been busy with one launch for too long. */
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#include "opencl/state/pending.h"

static void *watch(void *unused) {
    uint64_t limit = ocl_settings.hang_milliseconds, step = limit / 10 < 10 ? 10 : limit / 10 > 500 ? 500 : limit / 10;
    /* Counting sleeps, and not the clock, leaves out the time for which the job was suspended. */
    for (uint64_t busy = 0, waited = 0; waited < limit; usleep(step * 1000)) {
        uint64_t now_busy = ocl_oldest_busy();
        waited = now_busy && now_busy == busy ? waited + step : 0;
        busy = now_busy;
    }
    ocl_record_stop(&(struct opencl_stop){.kind = HANG}, true);
    kill(getpid(), SIGKILL); /* OpenCL has no way to end a kernel */
    return unused;
}

void ocl_watch_for_hangs(void) {
    if (!ocl_settings.hang_milliseconds) return;
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    if (pthread_create(&thread, NULL, watch, NULL)) report_unwatched("OpenCL hangs, as no thread could be started");
    else pthread_detach(thread);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

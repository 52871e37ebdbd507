/* --hang-after: ends the process when a device has been busy with one launch for too long. */
#include <signal.h>

#include "opencl/checks/check.h"

static void *watch(void *unused) {
    uint64_t limit = hang_milliseconds(), step = limit / 10 < 10 ? 10 : limit / 10 > 500 ? 500 : limit / 10;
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

static void start_watching(void) {
    pthread_t thread;
    if (!start_thread(&thread, watch, NULL)) return report_unwatched("OpenCL hangs, as no thread could be started");
    pthread_detach(thread);
}

static void watch_launch(struct launch_context *context) {
    ONCE(start_watching);
    ocl_continue_launch(context);
}

static bool enabled(void) { return hang_milliseconds() > 0; }

const struct check ocl_hang_check = {.enabled = enabled, .around_launch = watch_launch};

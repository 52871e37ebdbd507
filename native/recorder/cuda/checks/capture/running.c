/* Runs a launch that is being captured. A fault takes the device's memory with it, so the inputs are copied to the host
 * first. They reach the disk only if the launch turns out to be wanted. */

#include "cuda/checks/capture/capture.h"

#define SAVE_AFTER UINT64_C(2000000000) /* nanoseconds: a launch that takes longer may never end, so it is saved */

static struct snapshot *_Atomic running;

void capture_aborting(void) {
    struct snapshot *snapshot = running;
    if (snapshot) save_snapshot(snapshot, CAPTURE_FAULTED);
}

int launch_and_wait(const struct pending *pending, int *ending) {
    int result = *ending = call_wrapped(pending->call);
    if (result) return result;
    uint64_t start = now(), waited;
    while ((*ending = driver()->cuStreamQuery(pending->stream), waited = now() - start), *ending == CUDA_NOT_READY) {
        if (waited > SAVE_AFTER && running && !running->number) save_snapshot(running, CAPTURE_RUNNING);
        if (waited > 1000000) usleep(200);
    }
    if (!*ending) *ending = fault_missed_by_wait(false);
    if (!*ending) capture_timed(&pending->launch, waited);
    return result;
}

int launch_and_keep(const struct pending *pending) {
    /* After an earlier launch's fault, this one is innocent. */
    bool is_healthy = !driver()->cuStreamSynchronize(pending->stream), was_broken = guard_was_overwritten();
    bool can_be_first = is_healthy && !(was_broken && capture_mode == CAPTURE_FAULTING);
    struct snapshot *snapshot = running = can_be_first ? take_snapshot(pending, true) : NULL;
    if (!snapshot) return call_wrapped(pending->call);
    int ending, result = launch_and_wait(pending, &ending);
    /* With blocking launches, the launch itself reports its fault. */
    bool faulted =
        result ? driver()->cuStreamSynchronize(pending->stream) : ending || (!was_broken && guard_was_overwritten());
    if (faulted) save_snapshot(snapshot, CAPTURE_FAULTED);
    else if (snapshot->number || (!result && capture_keeps_passed())) save_snapshot(snapshot, CAPTURE_PASSED);
    running = NULL;
    return result;
}

int launch_alone(const struct pending *pending) {
    int ending;
    driver()->cuCtxSynchronize();
    return launch_and_wait(pending, &ending);
}

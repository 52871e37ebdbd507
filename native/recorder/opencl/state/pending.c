/* Each launch's event is kept until it has finished, so that when something goes wrong the driver can say which
 * launch was running. Nothing here makes the program wait for a kernel. */
#include "opencl/state/pending.h"

#include <stdatomic.h>

#include "base/settings.h"
#include "record/trace.h"

enum { MOST_PENDING = 1 << 16, SWEEP_EVERY = 64, MOST_QUEUES = 16, TIMEOUT_MILLISECONDS = 500 };

/* Links change under the lock. Only the holder of `walking` removes entries, so it can walk them unlocked. */
static struct ocl_pending *_Atomic first, *last;
static size_t count;
static atomic_flag walking = ATOMIC_FLAG_INIT;
static atomic_int sweeps_held; /* while a thread waits on an entry, none is removed */
static atomic_bool has_late_error;

_Atomic unsigned ocl_faults_seen;
_Atomic int ocl_open_user_events;
_Atomic bool ocl_failed_on_purpose;

#define NEXT(pending) __atomic_load_n(&(pending)->next, __ATOMIC_ACQUIRE)
#define EVENT(pending) __atomic_load_n(&(pending)->event, __ATOMIC_ACQUIRE)
#define REFUSED ((handle)1)

static bool start_walking(int timeout) {
    while (atomic_flag_test_and_set(&walking))
        if (timeout--) usleep(1000);
        else return false;
    return true;
}

static void forget_in_child(void) {
    last = NULL, count = 0;
    first = NULL;
    atomic_flag_clear(&walking);
}

static bool has_follow_ups(void) { return guard_enabled() || trace_enabled(); }

static void sweep_at_exit(void) {
    if (has_follow_ups()) ocl_sweep(true);
}

static void set_up(void) {
    pthread_atfork(NULL, NULL, forget_in_child);
    atexit(sweep_at_exit);
}

struct ocl_pending *ocl_add_pending(const struct ocl_request *request) {
    ONCE(set_up);
    if (request->launch.number % SWEEP_EVERY == 0) ocl_sweep(false);
    struct ocl_pending *pending = count < MOST_PENDING ? malloc(sizeof *pending) : NULL;
    if (!pending) {
        report_unwatched("OpenCL launches made while 65,536 others were unfinished");
        return NULL;
    }
    pending->next = NULL, pending->event = NULL, pending->follow_up = (struct ocl_follow_up){0};
    pending->name = request->kernel->name;
    copy_launch(&pending->launch, &request->launch);
    recorder_lock();
    if (last) __atomic_store_n(&last->next, pending, __ATOMIC_RELEASE);
    else first = pending;
    last = pending, count++;
    recorder_unlock();
    return pending;
}

void ocl_launched(struct ocl_pending *pending, handle event, struct ocl_follow_up follow_up) {
    pending->follow_up = follow_up;
    __atomic_store_n(&pending->event, event ?: REFUSED, __ATOMIC_RELEASE);
}

uint64_t ocl_oldest_pending(void) { return first ? first->launch.number : launch_count() + 1; }

static int state_of(handle event) {
    int state = STATE_UNKNOWN;
    if (event == REFUSED) return CL_COMPLETE;
    int result = event ? cl.GetEventInfo(event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof state, &state, NULL) : 0;
    /* After a fault NVIDIA's driver answers no query, but a wait returns at once and still tells which had finished. */
    return result == CL_NV_ILLEGAL_ACCESS ? cl.WaitForEvents(1, &event) : result ? STATE_UNKNOWN : state;
}

static void unlink_after(struct ocl_pending *previous, struct ocl_pending *pending) {
    recorder_lock();
    if (previous) previous->next = pending->next;
    else first = pending->next;
    if (pending->event != REFUSED && !(pending->launch.flags & OUT_OF_ORDER))
        record_finished(API_OPENCL, pending->launch.device, pending->launch.stream, pending->launch.number);
    if (last == pending) last = previous;
    count--;
    recorder_unlock();
}

static bool is_done(struct ocl_pending *pending, bool after_wait, int *failure) {
    int state = state_of(EVENT(pending));
    if (state < 0 && !ocl_failed_on_purpose) *failure = state;
    if (state > CL_COMPLETE || *failure) return false;
    handle follower = pending->follow_up.event;
    if (follower && after_wait && state == CL_COMPLETE) cl.WaitForEvents(1, &follower);
    return !follower || state_of(follower) <= CL_COMPLETE;
}

void ocl_sweep(bool after_wait) {
    if (has_late_error) return; /* NVIDIA's driver can hang on the events of a context that it has lost */
    if (!first || !start_walking(after_wait && has_follow_ups() ? TIMEOUT_MILLISECONDS : 0)) return;
    uint64_t busy[MOST_QUEUES];
    size_t busy_count = 0;
    int failure = 0;
    for (struct ocl_pending *previous = NULL, *pending = sweeps_held ? NULL : first, *next;
         pending && busy_count < MOST_QUEUES && !failure; pending = next) {
        size_t at = 0;
        while (at < busy_count && busy[at] != pending->launch.stream) at++;
        bool done = at == busy_count && is_done(pending, after_wait, &failure);
        if (!done && at == busy_count && !(after_wait && pending->launch.flags & OUT_OF_ORDER))
            busy[busy_count++] = pending->launch.stream;
        /* Behind a deep queue, walking on would cost every launch dearly. */
        if (!done && !after_wait) break;
        next = NEXT(pending);
        if (!done) {
            previous = pending;
            continue;
        }
        unlink_after(previous, pending);
        struct ocl_follow_up follow_up = pending->follow_up;
        if (follow_up.event) follow_up.collect(follow_up.data, state_of(follow_up.event) == CL_COMPLETE);
        if (follow_up.event) cl.ReleaseEvent(follow_up.event);
        if (pending->event != REFUSED) cl.ReleaseEvent(pending->event);
        free(pending);
    }
    atomic_flag_clear(&walking);
    if (failure) ocl_look_for_late_error("", failure);
}

bool ocl_wait_for_all(void) {
    if (ocl_may_deadlock() || has_late_error) return false;
    int result = 0;
    if (first && start_walking(TIMEOUT_MILLISECONDS)) {
        for (struct ocl_pending *pending = first; pending && !result; pending = NEXT(pending)) {
            handle event = EVENT(pending);
            if (!event || event == REFUSED) continue;
            /* A signal handler must be able to walk the list meanwhile. */
            sweeps_held++;
            atomic_flag_clear(&walking);
            result = cl.WaitForEvents(1, &event);
            start_walking(-1);
            sweeps_held--;
        }
        atomic_flag_clear(&walking);
    }
    if (result) ocl_look_for_late_error("clWaitForEvents", result);
    else ocl_sweep(true);
    return !result;
}

/* For a test runner, which must know what a test left running. */
EXPORT void firstfault_wait_opencl(void) { ocl_wait_for_all(); }

uint64_t ocl_oldest_busy(void) {
    uint64_t number = 0;
    if (has_late_error || !start_walking(TIMEOUT_MILLISECONDS)) return 0;
    for (struct ocl_pending *pending = first; pending && !number; pending = NEXT(pending)) {
        int state = state_of(EVENT(pending));
        if (state == CL_RUNNING || (state == CL_SUBMITTED && !ocl_may_deadlock())) number = pending->launch.number;
    }
    atomic_flag_clear(&walking);
    return number;
}

bool ocl_is_pending(const char *name, size_t length) {
    bool found = false;
    if (!start_walking(TIMEOUT_MILLISECONDS)) return false;
    for (struct ocl_pending *pending = first; pending && !found; pending = NEXT(pending))
        found = !strncmp(pending->name, name, length) && !pending->name[length];
    atomic_flag_clear(&walking);
    return found;
}

/* Once a launch has failed, those behind it fail too, and those that have not failed are not to blame. */
static bool is_consequence(const struct opencl_stop *stop, const struct launch **listed, size_t used,
                           const struct launch *launch, int state) {
    for (size_t i = 0; i < used && stop->kind == LATE_ERROR; i++)
        if (stop->states[i] < 0 &&
            (state > 0 || (listed[i]->stream == launch->stream && !(launch->flags & OUT_OF_ORDER))))
            return true;
    return false;
}

/* Finds the unfinished launches, in the order that `opencl_stop` describes. */
static void list_unfinished(struct opencl_stop *stop, bool ask_driver, const struct launch **listed) {
    size_t used = 0;
    for (int pass = 0; pass < 2; pass++)
        for (struct ocl_pending *pending = first; pending; pending = NEXT(pending)) {
            handle event = EVENT(pending);
            int state = ask_driver || event == REFUSED ? state_of(event) : STATE_UNKNOWN;
            if (state == CL_COMPLETE || (state <= CL_RUNNING) != (pass == 0)) continue;
            if (is_consequence(stop, listed, used, &pending->launch, state)) continue;
            stop->unfinished++;
            if (used == COUNT(stop->launches)) continue;
            stop->launches[used] = pending->launch.number, stop->states[used] = state;
            listed[used++] = &pending->launch;
        }
}

/* The same codes refuse a bad call, and then the launches are still in good health. */
static bool is_a_launchs_fault(const struct opencl_stop *stop) {
    if (!stop->unfinished) return false;
    if (stop->states[0] < 0 || stop->result == CL_NV_ILLEGAL_ACCESS) return true;
    return stop->is_wait && (stop->result == CL_OUT_OF_RESOURCES || stop->states[0] == STATE_UNKNOWN);
}

void ocl_record_stop(struct opencl_stop *stop, bool ask_driver) {
    const struct launch *listed[COUNT(stop->launches)] = {0};
    bool walks = start_walking(TIMEOUT_MILLISECONDS);
    if (walks) list_unfinished(stop, ask_driver, listed);
    bool is_fault = stop->kind != LATE_ERROR || is_a_launchs_fault(stop);
    if (is_fault && recorder_lock_within(TIMEOUT_MILLISECONDS)) {
        ocl_store_stop(stop, listed);
        recorder_unlock();
    }
    if (is_fault && stop->kind == LATE_ERROR) has_late_error = true;
    if (walks) atomic_flag_clear(&walking);
}

void ocl_look_for_late_error(const char *call, int result) {
    bool may_be_late = result == CL_OUT_OF_RESOURCES || result == CL_INVALID_COMMAND_QUEUE ||
                       result == CL_NV_ILLEGAL_ACCESS || result == CL_FAILED_EVENT_IN_WAIT_LIST || !*call;
    if (!may_be_late || !first || has_late_error || ocl_failed_on_purpose) return;
    struct opencl_stop stop = {.kind = LATE_ERROR, .result = result};
    struct site site = python_site();
    SET_SITE(&stop, site);
    strncpy(stop.call, call, sizeof stop.call - 1);
    stop.is_wait = !strcmp(call, "clFinish") || !strcmp(call, "clWaitForEvents") ||
                   !strncmp(call, "clEnqueueRead", 13) || !strcmp(call, "clEnqueueMapBuffer");
    ocl_record_stop(&stop, true);
}

bool ocl_may_deadlock(void) { return ocl_open_user_events > 0; }

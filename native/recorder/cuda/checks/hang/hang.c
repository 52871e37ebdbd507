/* --hang-after. After each launch, its stream writes the launch's number into host memory. A thread of ours
 * watches those numbers, so it needs no driver call, which could block behind the stuck kernel. */

#include "cuda/checks/dump/dumps.h"
#include "record/collectives.h"

enum { SLOTS = 512, MOST_DEVICES = 64, POLLS_A_SECOND = 20 };
#define DESTROYED_STREAM UINT64_MAX

ROW(hang, uint64_t time; double seconds; int32_t device;);
static struct table hangs = TABLE("cuda-hang", hang, 1);

/* One for each stream with work pending. The recorder's lock guards all but `submitted`. */
static struct slot {
    uint64_t stream;
    int device;
    unsigned users;
    pthread_mutex_t order; /* keeps `submitted` equal to the stream's last write when threads share a stream */
    _Atomic uint64_t submitted;
    uint64_t last_seen;
    uint64_t last_collective; /* the last launch that may wait for another rank */
} slots[SLOTS];

static volatile uint64_t finished[SLOTS] __attribute__((aligned(4096)));
static double timeout;
static _Atomic bool was_registered;

static bool is_pending(const struct slot *slot) { return slot->submitted != finished[slot - slots]; }

static void end_hang(int device) {
    recorder_lock();
    struct hang *row = table_add(&hangs);
    if (row) *row = (struct hang){now(), timeout, device};
    recorder_unlock();
    dump_running_kernels();
    EACH_CHECK(before_abort) check->before_abort();
    abort();
}

/* Sets a bit for each device that has work pending and has finished none since the last call. */
static uint64_t stalled_devices(void) {
    uint64_t waiting = 0, moved = 0;
    recorder_lock();
    for (struct slot *slot = slots; slot < slots + SLOTS; slot++) {
        uint64_t seen = finished[slot - slots], bit = UINT64_C(1) << slot->device % MOST_DEVICES;
        if (seen != slot->submitted) waiting |= bit;
        if (seen == slot->last_seen) continue;
        moved |= bit;
        slot->last_seen = seen;
        if (slot->stream != DESTROYED_STREAM) record_finished(API_CUDA, slot->device, slot->stream, seen);
    }
    recorder_unlock();
    return waiting & ~moved;
}

static bool has_pending_collective(void) {
    bool found = false;
    recorder_lock();
    for (struct slot *slot = slots; slot < slots + SLOTS; slot++)
        found |= is_pending(slot) && slot->last_collective > finished[slot - slots];
    recorder_unlock();
    return found;
}

static void *watch(void *unused) {
    /* Counting polls, not the clock, leaves out time for which the process was stopped. */
    for (unsigned stalled_polls[MOST_DEVICES] = {0};; usleep(1000000 / POLLS_A_SECOND)) {
        uint64_t stalled = stalled_devices();
        for (int device = 0; device < MOST_DEVICES; device++) {
            stalled_polls[device] = stalled >> device & 1 ? stalled_polls[device] + 1 : 0;
            bool is_overdue = stalled_polls[device] > timeout * POLLS_A_SECOND + 1;
            if (is_overdue && !context_is_lost() && !(has_pending_collective() && may_be_waiting_for_ranks()))
                end_hang(device);
        }
    }
    return unused;
}

static void start_watching(void) {
    pthread_t thread;
    if (!start_thread(&thread, watch, NULL)) report_unwatched("hangs, as no thread could be started");
}

static struct slot *claim_slot(const struct launch *launch) {
    struct slot *found = NULL;
    recorder_lock();
    for (struct slot *slot = slots; slot < slots + SLOTS && !found; slot++)
        if (slot->stream == launch->stream && slot->device == launch->device) found = slot;
    for (struct slot *slot = slots; slot < slots + SLOTS && !found; slot++)
        if (!slot->users && !is_pending(slot) && slot->last_seen == slot->submitted) found = slot;
    if (found) found->stream = launch->stream, found->device = launch->device, found->users++;
    const struct kernel *kernel = kernel_row(launch->kernel);
    if (found && (launch->graph || !kernel || strstr(text_of(kernel->name), "nccl")))
        found->last_collective = launch->number;
    recorder_unlock();
    return found;
}

/* Registered again after the context that held the registration has gone. */
static device_pointer finished_on_device(void) {
    enum { PORTABLE_AND_MAPPED = 3 };
    device_pointer address = 0;
    /* The driver logs each call that fails, so this one is not tried before the first registration. */
    if (was_registered && driver()->cuMemHostGetDevicePointer_v2(&address, (void *)finished, 0) == CUDA_OK)
        return address;
    OUTSIDE_CAPTURE driver() -> cuMemHostRegister_v2((void *)finished, sizeof finished, PORTABLE_AND_MAPPED);
    was_registered = true;
    return driver()->cuMemHostGetDevicePointer_v2(&address, (void *)finished, 0) == CUDA_OK ? address : 0;
}

static void watch_for_hang(const struct launch *launch, handle stream) {
    ONCE(start_watching);
    device_pointer address = finished_on_device();
    struct slot *slot = address ? claim_slot(launch) : NULL;
    bool marked = false;
    if (slot) {
        pthread_mutex_lock(&slot->order);
        marked =
            !driver()->cuStreamWriteValue64_v2(stream, address + (slot - slots) * sizeof *finished, launch->number, 0);
        if (marked) slot->submitted = launch->number;
        pthread_mutex_unlock(&slot->order);
        recorder_lock();
        slot->users--;
        recorder_unlock();
    }
    if (!marked && !context_is_lost())
        report_unwatched("hangs in some launches, whose progress the driver would not report");
}

/* Its work goes on, but its handle may come back as another stream. */
static void forget_stream(handle stream) {
    recorder_lock();
    for (struct slot *slot = slots; slot < slots + SLOTS; slot++)
        if (slot->stream == (uintptr_t)stream) slot->stream = DESTROYED_STREAM;
    recorder_unlock();
}

static void forget_pending_work(handle context, int device) {
    (void)context, (void)device;
    for (struct slot *slot = slots; slot < slots + SLOTS; slot++) slot->submitted = finished[slot - slots];
}

static bool enabled(void) { return (timeout = hang_milliseconds() / 1000.0) > 0; }

const struct check hang_check = {
    .enabled = enabled,
    .on_queued = watch_for_hang,
    .on_stream_destroy = forget_stream,
    .after_context_end = forget_pending_work,
};

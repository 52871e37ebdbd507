/* Copies parts of a kernel's buffers to the host on either side of it, on its own stream. Nothing waits for them. */
#include <stdatomic.h>
#include <sys/mman.h>

#include "cuda/checks/races/races.h"

enum { SLOTS = 256, PORTABLE = 1, NO_TIMING = 2 };

struct probed_launch {
    _Atomic enum { FREE, TAKEN, QUEUED } state;
    handle event;
    uint32_t count;
    struct window {
        struct write_probe probe;
        uint8_t bytes[2 * PROBE_SIDE];
    } windows[PROBES_PER_LAUNCH];
};

static struct probed_launch *_Atomic slots;
static _Atomic int queued;
static _Atomic bool was_tried;

/* The memory is left to the context that is ending, which may still copy into it. */
void forget_probes(void) {
    slots = NULL;
    queued = 0;
    was_tried = false;
}

AFTER_FORK(forget_probes_in_child) { forget_probes(); }

static void make_slots(void) {
    size_t size = SLOTS * sizeof *slots;
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    int result = CUDA_OUT_OF_MEMORY;
    if (memory != MAP_FAILED) OUTSIDE_CAPTURE result = driver()->cuMemHostRegister_v2(memory, size, PORTABLE);
    if (result) report_unwatched("which arguments kernels write, as no memory could be pinned");
    else slots = memory;
}

static bool claim(struct probed_launch *slot, unsigned from) {
    __typeof__((void)0, slot->state) expected = from;
    return slot->state == from && atomic_compare_exchange_strong(&slot->state, &expected, TAKEN);
}

void collect_probes(void) {
    struct probed_launch *all = slots;
    for (struct probed_launch *slot = all; all && queued > 0 && slot < all + SLOTS; slot++) {
        if (!claim(slot, QUEUED)) continue;
        int result = CUDA_OK;
        OUTSIDE_CAPTURE result = driver()->cuEventQuery(slot->event);
        if (result == CUDA_NOT_READY) {
            slot->state = QUEUED;
            continue;
        }
        driver()->cuEventDestroy_v2(slot->event);
        recorder_lock();
        for (uint32_t i = 0; !result && i < slot->count; i++)
            record_probe(slot->windows[i].probe, slot->windows[i].bytes);
        recorder_unlock();
        queued--;
        slot->state = FREE;
    }
}

static struct probed_launch *take_slot(void) {
    if (!atomic_exchange(&was_tried, true)) make_slots();
    if (queued > SLOTS * 3 / 4) collect_probes();
    struct probed_launch *all = slots;
    for (struct probed_launch *slot = all; all && slot < all + SLOTS; slot++)
        if (claim(slot, FREE)) return slot;
    return NULL;
}

/* A window that could not be copied is left out. */
static void copy_windows(struct probed_launch *probed, size_t side, handle stream) {
    for (struct window *window = probed->windows; window < probed->windows + probed->count; window++) {
        uint64_t size = window->probe.size;
        for (int part = 0; part < PROBE_PARTS; part++)
            if (driver()->cuMemcpyDtoHAsync_v2(window->bytes + side + part * PROBE_PART,
                                               window->probe.address + probe_part_offset(size, part),
                                               probe_part_size(size), stream))
                probed->count = window - probed->windows;
    }
}

static void add_window(struct probed_launch *probed, struct write_probe probe, const struct pointer *pointer) {
    struct window *window = probed->windows;
    while (window < probed->windows + probed->count && window->probe.address != pointer->address) window++;
    if (window == probed->windows + PROBES_PER_LAUNCH) return;
    if (window == probed->windows + probed->count) {
        probe.address = pointer->address, probed->count++;
        probe.size = pointer->block.address + pointer->block.size - pointer->address;
        *window = (struct window){probe, {0}};
    }
    if (window->probe.argument_count < COUNT(probe.arguments))
        window->probe.arguments[window->probe.argument_count] = pointer->offset;
    window->probe.argument_count++;
}

struct probed_launch *begin_probes(const struct launch *launch, uint64_t shape, const struct pointer *pointers,
                                   size_t count, handle stream) {
    struct probed_launch *probed = take_slot();
    if (!probed) return NULL;
    struct write_probe probe = {.launch = launch->number, .shape = shape, .api = API_CUDA, .kernel = launch->kernel};
    probed->count = 0;
    for (size_t i = 0; i < count; i++)
        if (pointers[i].block.kind == DEVICE_BLOCK || pointers[i].block.kind == POOLED_BLOCK)
            add_window(probed, probe, &pointers[i]);
    if (!probed->count || driver()->cuEventCreate(&probed->event, NO_TIMING)) {
        probed->state = FREE;
        return NULL;
    }
    copy_windows(probed, 0, stream);
    return probed;
}

void end_probes(struct probed_launch *probed, handle stream) {
    copy_windows(probed, PROBE_SIDE, stream);
    if (driver()->cuEventRecord(probed->event, stream)) probed->count = 0;
    queued++;
    probed->state = QUEUED;
}

#include "opencl/checks/races/races.h"

struct ocl_probes {
    struct ocl_probes *next;
    handle queue, kernel_event, last_read;
    uint32_t count;
    struct window {
        struct write_probe probe;
        const struct ocl_buffer *root; /* only compared; NULL once the window is of no use */
        handle memory;
        uint8_t bytes[2 * PROBE_SIDE];
    } windows[PROBES_PER_LAUNCH];
};

static struct ocl_probes *_Atomic unfinished;

AFTER_FORK(forget_probes) { unfinished = NULL; }

/* Each read waits for the one before, so the last event stands for them all. */
static void read_windows(struct ocl_probes *probes, size_t side, uint32_t wait_count, const handle *wait_list) {
    handle previous = NULL;
    for (struct window *window = probes->windows; window < probes->windows + probes->count; window++)
        for (int part = 0; part < PROBE_PARTS && window->root; part++) {
            size_t size = window->probe.size;
            handle event = NULL;
            if (cl.EnqueueReadBuffer(probes->queue, window->memory, false, probe_part_offset(size, part),
                                     probe_part_size(size), window->bytes + side + part * PROBE_PART,
                                     previous ? 1 : wait_count, previous ? &previous : wait_list, &event)) {
                window->root = NULL;
                continue;
            }
            if (probes->last_read) cl.ReleaseEvent(probes->last_read);
            probes->last_read = previous = event;
        }
}

struct ocl_probes *ocl_begin_probes(const struct ocl_request *request, uint64_t shape, handle *ready) {
    struct ocl_probes *probes = calloc(1, sizeof *probes);
    if (!probes) return NULL;
    probes->queue = request->queue;
    for (uint32_t index = 0; index < request->kernel->count && probes->count < PROBES_PER_LAUNCH; index++) {
        const struct ocl_argument *argument = &request->kernel->arguments[index];
        if (!ocl_is_writable(argument)) continue;
        struct window *window = probes->windows;
        while (window < probes->windows + probes->count && window->memory != argument->buffer->memory) window++;
        if (window == probes->windows + probes->count++)
            *window =
                (struct window){{request->launch.number, (uintptr_t)argument->buffer->memory, argument->buffer->size,
                                 shape, .api = API_OPENCL, .kernel = request->launch.kernel},
                                argument->buffer->root,
                                argument->buffer->memory,
                                {0}};
        else probes->count--;
        if (window->probe.argument_count < COUNT(window->probe.arguments))
            window->probe.arguments[window->probe.argument_count] = index;
        window->probe.argument_count++;
    }
    read_windows(probes, 0, request->wait_count, request->wait_list);
    if (!(*ready = probes->last_read)) return free(probes), NULL;
    return probes;
}

static void keep(struct ocl_probes *probes) {
    recorder_lock();
    probes->next = unfinished;
    unfinished = probes;
    recorder_unlock();
}

void ocl_end_probes(struct ocl_probes *probes, handle kernel_event) {
    if (kernel_event) read_windows(probes, PROBE_SIDE, 1, &kernel_event);
    else probes->count = 0;
    cl.RetainEvent(probes->kernel_event = kernel_event ?: probes->last_read);
    keep(probes);
}

void ocl_spoil_probes(const struct ocl_buffer *buffer, handle ordered_queue) {
    if (!unfinished) return;
    recorder_lock();
    for (struct ocl_probes *probes = unfinished; probes; probes = probes->next)
        for (uint32_t i = 0; i < probes->count && probes->queue != ordered_queue; i++)
            if (probes->windows[i].root == buffer->root) probes->windows[i].root = NULL;
    recorder_unlock();
}

/* Once a kernel has ended the program may use its buffers, so our short reads must end first. */
void ocl_collect_probes(void) {
    if (!unfinished) return;
    recorder_lock();
    struct ocl_probes *next = unfinished;
    unfinished = NULL;
    recorder_unlock();
    for (struct ocl_probes *probes; (probes = next);) {
        next = probes->next;
        if (!ocl_has_ended(probes->kernel_event)) {
            keep(probes);
            continue;
        }
        if (cl.WaitForEvents(1, &probes->last_read)) probes->count = 0;
        recorder_lock();
        for (uint32_t i = 0; i < probes->count; i++)
            if (probes->windows[i].root) record_probe(probes->windows[i].probe, probes->windows[i].bytes);
        recorder_unlock();
        cl.ReleaseEvent(probes->kernel_event), cl.ReleaseEvent(probes->last_read);
        free(probes);
    }
}

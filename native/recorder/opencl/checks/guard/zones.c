/* Guard zones, checked on the device by a kernel of ours that follows each launch. */
#include "opencl/checks/guard/zones.h"

enum { ZONE_BYTES = 4096, AT_ONCE = 8, MOST_BUFFERS = 256, GROUP_SIZE = 64 };

/* One work-group a zone. It stores the first and last changed byte, counted from 1, and repairs the zone.
 * It has no wide vectors: on some processors PoCL's built-in functions disagree with its compiler on how to pass them.
 */
static const char *source =
    "#define P(i) __global uchar *b##i, ulong size##i\n"
    "#define PICK(x) (i == 0 ? x##0 : i == 1 ? x##1 : i == 2 ? x##2 : i == 3 ? x##3 : \\\n"
    "                 i == 4 ? x##4 : i == 5 ? x##5 : i == 6 ? x##6 : x##7)\n"
    "__kernel void firstfault_check_guards(__global uint *found, uint first, uint zone,\n"
    "                                      P(0), P(1), P(2), P(3), P(4), P(5), P(6), P(7)) {\n"
    "    __local uint low, high;\n"
    "    uint group = get_group_id(0), i = group / 2;\n"
    "    __global uchar *bytes = PICK(b);\n"
    "    if (group % 2) bytes += zone + PICK(size);\n"
    "    if (get_local_id(0) == 0) low = UINT_MAX, high = 0;\n"
    "    barrier(CLK_LOCAL_MEM_FENCE);\n"
    "    for (uint at = get_local_id(0) * 16; at < zone; at += get_local_size(0) * 16)\n"
    "        if (any(vload16(0, bytes + at) != (uchar16)0xA5))\n"
    "            for (uint j = at; j < at + 16; j++)\n"
    "                if (bytes[j] != 0xA5) atomic_min(&low, j + 1), atomic_max(&high, j + 1), bytes[j] = 0xA5;\n"
    "    barrier(CLK_LOCAL_MEM_FENCE);\n"
    "    if (get_local_id(0) == 0) vstore2((uint2)(low, high), 2 * first + group, found);\n"
    "}\n";

/* What a context needs for its checks. It keeps the context alive, so it goes when the context's buffers have. */
struct ocl_zones {
    struct ocl_zones *next;
    handle context, queue, program, kernel;
    size_t zone, buffers;
    bool is_released;
    /* Each check has its own results: a driver may order the commands that share a buffer. */
    handle spare_results[256];
    size_t spare_count;
};

/* Guards the list, and the kernels' arguments. Unlike the recorder's lock, it is held across calls that don't wait. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

/* The thread that held it at a fork does not exist in the child. */
static void unlock_in_child(void) { mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER; }
__attribute__((constructor)) static void handle_forks(void) { pthread_atfork(NULL, NULL, unlock_in_child); }
static struct ocl_zones *contexts;

static struct later {
    struct later *next;
    handle memory;
    struct ocl_zones *zones; /* that then has one buffer less */
} *to_release;

static void release_later(handle memory, struct ocl_zones *zones) {
    struct later *later = malloc(sizeof *later);
    if (later) *later = (struct later){to_release, memory, zones}, to_release = later;
}

void ocl_release_later(handle memory) { release_later(memory, NULL); }

static void destroy(struct ocl_zones *zones) {
    while (zones->spare_count) cl.ReleaseMemObject(zones->spare_results[--zones->spare_count]);
    if (zones->kernel) cl.ReleaseKernel(zones->kernel);
    if (zones->program) cl.ReleaseProgram(zones->program);
    if (zones->queue) cl.ReleaseCommandQueue(zones->queue);
    free(zones);
}

static void tidy(handle released_context) {
    for (struct later *later;; free(later)) {
        recorder_lock();
        if ((later = to_release)) to_release = later->next;
        recorder_unlock();
        if (!later) break;
        cl.ReleaseMemObject(later->memory);
        if (later->zones) __atomic_sub_fetch(&later->zones->buffers, 1, __ATOMIC_SEQ_CST);
    }
    pthread_mutex_lock(&mutex);
    for (struct ocl_zones **link = &contexts, *zones; (zones = *link);) {
        zones->is_released |= zones->context == released_context;
        if (zones->is_released && !zones->buffers) *link = zones->next, destroy(zones);
        else link = &zones->next;
    }
    pthread_mutex_unlock(&mutex);
}

void ocl_guard_context_released(handle context) {
    if (contexts) tidy(context);
}

/* Counts one more buffer in it. */
static struct ocl_zones *zones_of(handle context, handle device, size_t alignment) {
    pthread_mutex_lock(&mutex);
    struct ocl_zones *zones = contexts;
    while (zones && zones->context != context) zones = zones->next;
    if (!zones && (zones = calloc(1, sizeof *zones))) {
        zones->context = context, zones->zone = alignment > ZONE_BYTES ? alignment : ZONE_BYTES;
        zones->queue = cl.CreateCommandQueue(context, device, 0, NULL);
        zones->program = cl.CreateProgramWithSource(context, 1, &source, NULL, NULL);
        if (zones->queue && zones->program && !cl.BuildProgram(zones->program, 0, NULL, "", NULL, NULL))
            zones->kernel = cl.CreateKernel(zones->program, "firstfault_check_guards", NULL);
        zones->next = contexts, contexts = zones;
    }
    if (zones && !zones->kernel) zones = NULL;
    if (zones) __atomic_add_fetch(&zones->buffers, 1, __ATOMIC_SEQ_CST), zones->is_released = false;
    pthread_mutex_unlock(&mutex);
    return zones;
}

static bool initialise(const struct ocl_zones *zones, handle memory, size_t size, const void *contents, uint32_t fill) {
    const uint8_t guard = GUARD_BYTE;
    bool taken = contents
                     ? !cl.EnqueueWriteBuffer(zones->queue, memory, true, zones->zone, size, contents, 0, NULL, NULL)
                     : ocl_enqueue_fill(zones->queue, memory, zones->zone, size, fill);
    taken = taken && !cl.EnqueueFillBuffer(zones->queue, memory, &guard, 1, 0, zones->zone, 0, NULL, NULL) &&
            !cl.EnqueueFillBuffer(zones->queue, memory, &guard, 1, zones->zone + size, zones->zone, 0, NULL, NULL);
    return !cl.Finish(zones->queue) && taken;
}

handle ocl_create_padded(struct ocl_buffer *buffer, const void *contents, handle device, size_t alignment,
                         uint32_t fill) {
    struct ocl_zones *zones = zones_of(buffer->context, device, alignment);
    if (!zones) return NULL;
    tidy(NULL);
    struct ocl_padding *padding = malloc(sizeof *padding);
    const size_t region[] = {zones->zone, buffer->size};
    uint64_t flags = buffer->flags & CL_MEM_ALLOC_HOST_PTR;
    handle whole = padding ? cl.CreateBuffer(buffer->context, flags, buffer->size + 2 * zones->zone, NULL, NULL) : NULL;
    handle memory =
        whole && initialise(zones, whole, buffer->size, contents, fill)
            ? cl.CreateSubBuffer(whole, buffer->flags & ~HOST_POINTER_USE, CL_BUFFER_CREATE_TYPE_REGION, region, NULL)
            : NULL;
    if (memory) {
        *padding = (struct ocl_padding){whole, zones->zone, zones, .holders = 1};
        buffer->padding = padding;
        return memory;
    }
    if (whole) cl.ReleaseMemObject(whole);
    __atomic_sub_fetch(&zones->buffers, 1, __ATOMIC_SEQ_CST);
    free(padding);
    return NULL;
}

/* A driver moves a sub-buffer between devices without its parent's other bytes. */
bool ocl_hold_padding(struct ocl_padding *padding, handle device, struct ocl_guard_job *check) {
    padding->is_shared |= padding->device && padding->device != device;
    padding->device = device;
    if (padding->is_shared || check->count == MOST_BUFFERS) return false;
    padding->holders++, check->zones = padding->zones;
    return true;
}

void ocl_drop_padding(struct ocl_padding *padding) {
    if (--padding->holders) return;
    release_later(padding->memory, padding->zones);
    free(padding);
}

static int enqueue_some(const struct ocl_guard_job *check, uint32_t first, handle queue, uint32_t wait_count,
                        const handle *wait_list, handle *event) {
    handle kernel = check->zones->kernel;
    uint32_t count = check->count - first < AT_ONCE ? check->count - first : AT_ONCE, zone = check->zones->zone;
    for (uint32_t i = 0; i < AT_ONCE; i++) {
        const struct ocl_checked *buffer = &check->buffers[first + (i < count ? i : 0)];
        const uint64_t size = buffer->size;
        cl.SetKernelArg(kernel, 3 + 2 * i, sizeof(handle), &buffer->padding->memory);
        cl.SetKernelArg(kernel, 4 + 2 * i, sizeof size, &size);
    }
    cl.SetKernelArg(kernel, 0, sizeof(handle), &check->results);
    cl.SetKernelArg(kernel, 1, sizeof first, &first);
    cl.SetKernelArg(kernel, 2, sizeof zone, &zone);
    const size_t local = GROUP_SIZE, global = 2 * count * local;
    return cl.EnqueueNDRangeKernel(queue, kernel, 1, NULL, &global, &local, wait_count, wait_list, event);
}

handle ocl_enqueue_zone_check(struct ocl_guard_job *check, handle queue, uint32_t wait_count, const handle *wait_list) {
    struct ocl_zones *zones = check->zones;
    handle event = NULL;
    pthread_mutex_lock(&mutex);
    check->results = zones->spare_count
                         ? zones->spare_results[--zones->spare_count]
                         : cl.CreateBuffer(zones->context, CL_MEM_READ_WRITE, MOST_BUFFERS * 16, NULL, NULL);
    for (uint32_t first = 0; check->results && first < check->count && (event || !first); first += AT_ONCE) {
        handle previous = event;
        if (enqueue_some(check, first, queue, previous ? 1 : wait_count, previous ? &previous : wait_list, &event))
            event = NULL;
        if (previous) cl.ReleaseEvent(previous);
    }
    pthread_mutex_unlock(&mutex);
    return event;
}

void ocl_read_zone_check(struct ocl_guard_job *check, bool has_run) {
    struct ocl_zones *zones = check->zones;
    struct {
        uint32_t low, high;
    } found[MOST_BUFFERS][2];
    has_run = has_run && !cl.EnqueueReadBuffer(zones->queue, check->results, true, 0, check->count * sizeof *found,
                                               found, 0, NULL, NULL);
    recorder_lock();
    for (uint32_t i = 0; has_run && i < check->count; i++)
        for (int after = 0; after < 2; after++) {
            int64_t before_zone = (after ? (int64_t)check->buffers[i].size : -(int64_t)zones->zone) - 1;
            uint32_t low = found[i][after].low, high = found[i][after].high;
            if (high)
                ocl_record_overrun(check, &check->buffers[i], before_zone + low, before_zone + high,
                                   after ? high == zones->zone : low == 1);
        }
    recorder_unlock();
    pthread_mutex_lock(&mutex);
    if (check->results && zones->spare_count < COUNT(zones->spare_results))
        zones->spare_results[zones->spare_count++] = check->results;
    else if (check->results) cl.ReleaseMemObject(check->results);
    pthread_mutex_unlock(&mutex);
    tidy(NULL);
}

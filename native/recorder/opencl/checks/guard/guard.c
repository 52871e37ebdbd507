/* Which buffers get guards, which launches are checked, and the record of broken guards. */
#include "opencl/checks/guard/guard.h"

#include "opencl/checks/inspect/inspect.h"
#include "opencl/checks/guard/zones.h"

ROW(opencl_breach,
    uint64_t time;
    uint64_t launch; /* 0 if the host did it, through a mapping */
    uint64_t oldest_pending; /* launches from this one to `after_launch` may have run beside it */
    uint64_t after_launch;
    uint64_t count; /* of launches of this kernel that broke this argument's guard */
    uint64_t buffer;
    uint64_t size;
    int64_t first;
    int64_t last;
    uint32_t argument;
    uint32_t reaches_edge; /* the damage may go on beyond what is watched */
    SITE_FIELDS /* of the buffer's creation */
);

ROW(opencl_guarded, uint64_t paged_launches; uint64_t zoned_launches;);

static struct table breaches = TABLE("opencl-breaches", opencl_breach, 256);
static struct table guarded = TABLE("opencl-guarded", opencl_guarded, 1);

void ocl_record_overrun(const struct ocl_guard_job *check, const struct ocl_checked *buffer, int64_t first, int64_t last,
                       bool reaches_edge) {
    static struct map rows_by_place;
    if (check && check->is_silent) return;
    ocl_faults_seen++;
    const uint64_t place[] = {check ? check->launch.kernel : 0, buffer->argument, first < 0};
    uint64_t key = hash_bytes(0, place, sizeof place);
    struct opencl_breach *row = map_get(&rows_by_place, key);
    if (!row && (row = table_add(&breaches))) {
        map_put(&rows_by_place, key, row);
        *row = (struct opencl_breach){now(),
                                      check ? check->launch.number : 0,
                                      check ? check->oldest_pending : 0,
                                      launch_count(),
                                      .buffer = buffer->memory,
                                      .size = buffer->size,
                                      .first = first,
                                      .last = last,
                                      .argument = buffer->argument,
                                      .reaches_edge = reaches_edge};
        SET_SITE(row, buffer->created_at);
        if (check) ocl_keep_launch(&check->launch);
    }
    if (row) row->count++;
}

struct context_facts {
    handle device; /* the first */
    size_t alignment, largest_buffer;
    bool takes_pages;
};

static bool describe_context(handle context, struct context_facts *facts) {
    size_t size = 0;
    handle *devices = context ? QUERY_ALL(cl.GetContextInfo, size, context, CL_CONTEXT_DEVICES) : NULL;
    *facts = (struct context_facts){devices && size ? devices[0] : NULL, 128, SIZE_MAX, !ocl_settings.zones_everywhere};
    for (size_t i = 0; devices && i < size / sizeof *devices; i++) {
        const struct opencl_device *device = ocl_device(devices[i]);
        facts->takes_pages &= device && device->is_cpu && device->runs_host_functions;
        if (device && device->alignment > facts->alignment) facts->alignment = device->alignment;
        if (device && device->largest_buffer < facts->largest_buffer) facts->largest_buffer = device->largest_buffer;
    }
    free(devices);
    return facts->device;
}

static bool at_most_one(uint64_t bits) { return !(bits & (bits - 1)); }

/* A request that the driver would refuse must reach it unchanged. */
static bool is_ordinary(const struct ocl_buffer *buffer, const void *contents, const struct context_facts *facts) {
    uint64_t flags = buffer->flags;
    return buffer->size && buffer->size <= facts->largest_buffer && !contents == !(flags & CL_MEM_COPY_HOST_PTR) &&
           at_most_one(flags & DEVICE_ACCESS) && at_most_one(flags & HOST_ACCESS);
}

handle ocl_create_guarded(struct ocl_buffer *buffer, const void *contents, bool has_properties) {
    struct context_facts facts;
    if (!guard_enabled() || !describe_context(buffer->context, &facts)) return NULL;
    if (buffer->flags & CL_MEM_USE_HOST_PTR) {
        report_unwatched("overruns of OpenCL buffers in the program's own memory (CL_MEM_USE_HOST_PTR)");
    } else if (has_properties || buffer->flags & ~(uint64_t)(DEVICE_ACCESS | HOST_ACCESS | HOST_POINTER_USE)) {
        report_unwatched("overruns of OpenCL buffers with properties or a vendor's flags");
    } else if (is_ordinary(buffer, contents, &facts)) {
        uint32_t fill = ocl_marks_unwritten() ? UNWRITTEN_WORD : UINT32_MAX;
        handle memory = facts.takes_pages ? ocl_create_paged(buffer, contents, facts.alignment, fill)
                                          : ocl_create_padded(buffer, contents, facts.device, facts.alignment, fill);
        if (!memory) report_unwatched("overruns of some OpenCL buffers, as there was no room for their guards");
        return memory;
    }
    return NULL;
}

void ocl_fill_unguarded(const struct ocl_buffer *buffer, handle memory) {
    struct context_facts facts;
    if (!ocl_marks_unwritten() && !ocl_settings.numerics) return;
    if (buffer->flags & (CL_MEM_USE_HOST_PTR | CL_MEM_COPY_HOST_PTR) || !describe_context(buffer->context, &facts))
        return;
    handle queue = cl.CreateCommandQueue(buffer->context, facts.device, 0, NULL);
    if (!queue) return;
    /* For --numerics, leftovers in new memory must not be mistaken for a NaN in the input. */
    ocl_enqueue_fill(queue, memory, 0, buffer->size, ocl_marks_unwritten() ? UNWRITTEN_WORD : 0);
    cl.Finish(queue);
    cl.ReleaseCommandQueue(queue);
}

void ocl_guard_destroyed(struct ocl_buffer *buffer) {
    if (buffer->pages) ocl_drop_pages(buffer->pages);
    if (buffer->padding) ocl_drop_padding(buffer->padding);
    if (buffer->root != buffer && buffer->root->padding) ocl_release_later(buffer->root->memory);
    buffer->pages = NULL, buffer->padding = NULL;
}

/* Call it locked. Returns what cannot be guarded, if anything. */
static const char *add_argument(struct ocl_guard_job *check, const struct ocl_request *request, uint32_t index) {
    const struct ocl_argument *argument = &request->kernel->arguments[index];
    if (argument->kind == SHARED_POINTER) return "overruns of OpenCL shared virtual memory";
    if (argument->kind == OTHER_OBJECT) return "overruns of OpenCL images, pipes and shared objects";
    if (argument->kind != BUFFER) return NULL;
    const struct ocl_buffer *root = argument->buffer->root;
    const char *gap =
        root == argument->buffer ? NULL : "overruns from an OpenCL sub-buffer into the rest of its parent";
    for (uint32_t i = 0; i < check->count; i++)
        if (check->buffers[i].memory == (uintptr_t)root->memory) return gap;
    struct ocl_checked checked = {
        .argument = index, .size = root->size, .memory = (uintptr_t)root->memory, .created_at = root->created_at};
    if (root->pages) ocl_hold_pages(checked.pages = root->pages);
    else if (!root->padding) return gap;
    else if (!ocl_hold_padding(checked.padding = root->padding, request->device, check))
        return "overruns of OpenCL buffers that are used on several devices";
    check->buffers[check->count++] = checked;
    return gap;
}

static struct ocl_guard_job *new_check(const struct ocl_request *request) {
    struct ocl_guard_job *check = calloc(1, sizeof *check + request->kernel->count * sizeof *check->buffers);
    if (!check) return NULL;
    copy_launch(&check->launch, &request->launch);
    for (uint32_t index = 0; index < request->kernel->count; index++) {
        recorder_lock();
        check->oldest_pending = ocl_oldest_pending();
        const char *gap = add_argument(check, request, index);
        recorder_unlock();
        if (gap) report_unwatched(gap);
    }
    if (!check->count) free(check), check = NULL;
    return check;
}

static handle enqueue(struct ocl_guard_job *check, handle queue, uint32_t wait_count, const handle *wait_list) {
    handle event =
        (check->zones ? ocl_enqueue_zone_check : ocl_enqueue_page_check)(check, queue, wait_count, wait_list);
    if (!event) {
        report_unwatched("the guards after some OpenCL launches, as the driver refused the check");
        ocl_collect_check(check, false);
    }
    return event;
}

/* Unchecked kernels may have broken the guards since, and this one must not take the blame. */
static void repair_first(const struct ocl_request *request) {
    struct ocl_guard_job *repair = new_check(request);
    struct ocl_pending *pending = repair ? ocl_add_pending(request) : NULL;
    if (!pending) {
        if (repair) ocl_collect_check(repair, false);
        return;
    }
    repair->is_silent = true;
    handle event = enqueue(repair, request->queue, request->wait_count, request->wait_list);
    ocl_launched(pending, NULL, event, event ? repair : NULL);
}

struct ocl_guard_job *ocl_prepare_check(const struct ocl_request *request) {
    if (!guard_covers(request->kernel->name)) return NULL;
    if (guard_only_kernel()) repair_first(request);
    return new_check(request);
}

handle ocl_enqueue_check(struct ocl_guard_job *check, const struct ocl_request *request, handle launched) {
    if (!launched) {
        ocl_collect_check(check, false);
        return NULL;
    }
    recorder_lock();
    struct opencl_guarded *counts = table_length(&guarded) ? table_row(&guarded, 1) : table_add(&guarded);
    if (counts) ++*(check->zones ? &counts->zoned_launches : &counts->paged_launches);
    recorder_unlock();
    return enqueue(check, request->queue, 1, &launched);
}

void ocl_collect_check(struct ocl_guard_job *check, bool has_run) {
    if (check->zones) ocl_read_zone_check(check, has_run);
    recorder_lock();
    for (uint32_t i = 0; i < check->count; i++)
        if (check->zones) ocl_drop_padding(check->buffers[i].padding);
        else if (!has_run) ocl_drop_pages(check->buffers[i].pages); /* a check that ran has let go of them */
    recorder_unlock();
    free(check);
}

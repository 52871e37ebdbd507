/* The guard as a check: which buffers get guards, and which launches are checked. */
#include "opencl/checks/guard/guard.h"

#include "opencl/checks/guard/zones.h"

ROW(opencl_guarded, uint64_t paged_launches; uint64_t zoned_launches;);

static struct table guarded = TABLE("opencl-guarded", opencl_guarded, 1);
static bool zones_everywhere; /* lets the tests try a GPU's guards on a CPU */

static bool at_most_one(uint64_t bits) { return !(bits & (bits - 1)); }

/* A request that the driver would refuse must reach it unchanged. */
static bool is_ordinary(const struct ocl_buffer *buffer, const void *contents, const struct ocl_context_facts *facts) {
    uint64_t flags = buffer->flags;
    return buffer->size && buffer->size <= facts->largest_buffer && !contents == !(flags & CL_MEM_COPY_HOST_PTR) &&
           at_most_one(flags & DEVICE_ACCESS) && at_most_one(flags & HOST_ACCESS);
}

static handle create_guarded(struct ocl_buffer *buffer, const void *contents, bool has_properties) {
    struct ocl_context_facts facts;
    if (!ocl_describe_context(buffer->context, &facts)) return NULL;
    if (buffer->flags & CL_MEM_USE_HOST_PTR) {
        report_unwatched("overruns of OpenCL buffers in the program's own memory (CL_MEM_USE_HOST_PTR)");
    } else if (has_properties || buffer->flags & ~(uint64_t)(DEVICE_ACCESS | HOST_ACCESS | HOST_POINTER_USE)) {
        report_unwatched("overruns of OpenCL buffers with properties or a vendor's flags");
    } else if (is_ordinary(buffer, contents, &facts)) {
        uint32_t fill = ocl_marks_unwritten() ? UNWRITTEN_WORD : UINT32_MAX;
        bool takes_pages = facts.runs_on_host && !zones_everywhere;
        handle memory = takes_pages ? ocl_create_paged(buffer, contents, facts.alignment, fill)
                                    : ocl_create_padded(buffer, contents, facts.device, facts.alignment, fill);
        if (!memory) report_unwatched("overruns of some OpenCL buffers, as there was no room for their guards");
        return memory;
    }
    return NULL;
}

static void release_guards(struct ocl_buffer *buffer) {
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

/* Frees the job. */
static void collect(void *job, bool has_run) {
    struct ocl_guard_job *check = job;
    if (check->zones) ocl_read_zone_check(check, has_run);
    recorder_lock();
    for (uint32_t i = 0; i < check->count; i++)
        if (check->zones) ocl_drop_padding(check->buffers[i].padding);
        else if (!has_run) ocl_drop_pages(check->buffers[i].pages); /* a check that ran has let go of them */
    recorder_unlock();
    free(check);
}

static struct ocl_follow_up enqueue(struct ocl_guard_job *check, handle queue, uint32_t wait_count,
                                    const handle *wait_list) {
    handle event =
        (check->zones ? ocl_enqueue_zone_check : ocl_enqueue_page_check)(check, queue, wait_count, wait_list);
    if (!event) {
        report_unwatched("the guards after some OpenCL launches, as the driver refused the check");
        collect(check, false);
    }
    return (struct ocl_follow_up){event, collect, check};
}

/* Unchecked kernels may have broken the guards since, and this one must not take the blame. */
static void repair_first(const struct ocl_request *request) {
    struct ocl_guard_job *repair = new_check(request);
    struct ocl_pending *pending = repair ? ocl_add_pending(request) : NULL;
    if (!pending) {
        if (repair) collect(repair, false);
        return;
    }
    repair->is_silent = true;
    ocl_launched(pending, NULL, enqueue(repair, request->queue, request->wait_count, request->wait_list));
}

static void guard_launch(struct launch_context *context) {
    const struct ocl_request *request = context->request;
    bool is_covered = !context->is_stale && guard_covers(request->kernel->name);
    if (is_covered && guard_only_kernel()) repair_first(request);
    struct ocl_guard_job *check = is_covered ? new_check(request) : NULL;
    ocl_continue_launch(context);
    if (!check) return;
    if (!context->event) return collect(check, false);
    recorder_lock();
    struct opencl_guarded *counts = table_length(&guarded) ? table_row(&guarded, 1) : table_add(&guarded);
    if (counts) ++*(check->zones ? &counts->zoned_launches : &counts->paged_launches);
    recorder_unlock();
    context->follow_up = enqueue(check, request->queue, 1, &context->event);
}

static void choose(struct binding *binding) {
    if (!strcmp(binding->name, "clGetMemObjectInfo")) wrap(binding, ocl_on_buffer_info);
    if (!strcmp(binding->name, "clEnqueueUnmapMemObject")) wrap(binding, ocl_check_before_unmap);
}

static bool enabled(void) { return zones_everywhere = getenv("FIRSTFAULT_OPENCL_ZONES"), guard_enabled(); }

const struct check ocl_guard_check = {
    .enabled = enabled,
    .choose = choose,
    .around_launch = guard_launch,
    .create_buffer = create_guarded,
    .create_sub_buffer = ocl_create_within_padded,
    .on_buffer_destroyed = release_guards,
    .before_rectangle_copy = ocl_redirect_rectangle,
    .on_context_release = ocl_guard_context_released,
    .on_page_fault = ocl_open_guard_page,
};

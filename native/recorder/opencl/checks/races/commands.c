/* Every command is logged, even one whose memory we don't follow, since its wait list and event order the others. */
#include "opencl/checks/races/races.h"

enum { NO_DEVICE = INT32_MAX, BLOCKING_CALL = 1 /* an event that no program has */, CL_QUEUE_CONTEXT = 0x1090 };

struct order_row ocl_order_row(enum order_kind kind, handle queue) {
    uint64_t properties = 0;
    if (queue) (void)QUERY(cl.GetCommandQueueInfo, properties, queue, CL_QUEUE_PROPERTIES);
    return (struct order_row){.kind = kind,
                              .api = API_OPENCL,
                              .device = NO_DEVICE,
                              .stream = (uintptr_t)queue,
                              .flags = properties & CL_QUEUE_OUT_OF_ORDER ? ORDER_OUT_OF_ORDER : 0};
}

/* These three are called locked. */

static void log_about(struct order_row row, enum order_kind kind, uint64_t subject) {
    row.kind = kind, row.subject = subject;
    log_order(&row);
}

static void log_command(const struct order_row *command, uint32_t wait_count, const handle *wait_list) {
    for (uint32_t i = 0; wait_list && i < wait_count; i++) log_about(*command, ORDER_WAIT, (uintptr_t)wait_list[i]);
    log_order(command);
}

static void log_buffer(struct order_row row, const struct ocl_buffer *buffer, uint64_t offset) {
    row.api = API_OPENCL, row.subject = buffer->origin + offset;
    row.block = (uintptr_t)buffer->root->memory, row.block_size = buffer->root->size;
    row.file = buffer->created_at.file, row.line = buffer->created_at.line;
    log_order(&row);
}

/* Makes a call's command wait for one more event. Returns the list, to be freed after the call. */
static handle *also_wait_for(struct call *call, int waits_at, handle event) {
    uint32_t count = call->words[waits_at + 1] ? ARG(uint32_t, waits_at) : 0;
    handle *list = event ? calloc(count + 1, sizeof *list) : NULL;
    if (!list) return NULL;
    if (count) memcpy(list, ARG(handle *, waits_at + 1), count * sizeof *list);
    list[count] = event;
    call->words[waits_at] = count + 1, call->words[waits_at + 1] = (uintptr_t)list;
    return list;
}

static void *end_delay(void *event) {
    pthread_detach(pthread_self());
    usleep(TRIAL_DELAY_MICROSECONDS);
    cl.SetUserEventStatus(event, CL_COMPLETE), cl.ReleaseEvent(event);
    return NULL;
}

/* An event that ends after the delay, which the caller releases, or NULL. */
static handle begin_delay(handle queue) {
    handle context = NULL;
    handle event =
        QUERY(cl.GetCommandQueueInfo, context, queue, CL_QUEUE_CONTEXT) ? cl.CreateUserEvent(context, NULL) : NULL;
    if (!event) return NULL;
    cl.RetainEvent(event);
    if (!start_thread(&(pthread_t){0}, end_delay, event)) cl.SetUserEventStatus(event, 0), cl.ReleaseEvent(event);
    return event;
}

static uint64_t shape_of(const struct ocl_request *request) {
    uint64_t shape = hash_bytes(0, request->launch.grid, sizeof request->launch.grid);
    for (uint32_t axis = 0; request->offset && axis < (request->launch.flags & 3); axis++)
        if (request->offset[axis]) shape = hash_bytes(shape + axis, &request->offset[axis], sizeof(size_t));
    for (uint32_t index = 0; index < request->kernel->count; index++) {
        const struct ocl_argument *argument = &request->kernel->arguments[index];
        if (argument->kind == VALUE) shape = hash_bytes(shape, argument->value, argument->size);
    }
    return shape;
}

void ocl_log_launch(struct launch_context *context) {
    const struct ocl_request *request = context->request;
    const struct ocl_kernel *kernel = request->kernel;
    if (context->is_stale) return ocl_continue_launch(context);
    ocl_collect_probes(), ocl_check_sources();
    struct order_row command = ocl_order_row(ORDER_COMMAND, request->queue);
    command.kernel = request->launch.kernel, command.serial = request->launch.number, command.block = shape_of(request);
    command.file = request->launch.file, command.line = request->launch.line;
    for (uint32_t index = 0; index < kernel->count && request->wait_count; index++)
        if (ocl_is_writable(&kernel->arguments[index]))
            ocl_spoil_probes(kernel->arguments[index].buffer, command.flags ? NULL : request->queue);

    recorder_lock();
    bool is_probed = wants_probe(command.kernel, command.block);
    recorder_unlock();
    enum race_trial trial = race_trial_for(kernel->name, command.line);
    handle ready = trial & TRIAL_DELAY ? begin_delay(request->queue) : NULL;
    struct ocl_probes *probes = is_probed ? ocl_begin_probes(request, command.block, &ready) : NULL;
    struct call given = *context->call;
    handle *waits = also_wait_for(context->call, context->event_at - 2, ready);
    ocl_continue_launch(context);
    *context->call = given;
    free(waits);
    if (probes) ocl_end_probes(probes, context->event);
    else if (ready) cl.ReleaseEvent(ready);
    if (request->launch.result) return;

    recorder_lock();
    log_command(&command, request->wait_count, request->wait_list);
    for (uint32_t index = 0; index < kernel->count; index++) {
        const struct ocl_buffer *buffer = kernel->arguments[index].buffer;
        if (kernel->arguments[index].kind != BUFFER) continue;
        struct order_row row = {.kind = ORDER_POINTER, .kernel = command.kernel, .argument = index};
        row.size = buffer->size, row.serial = (uintptr_t)buffer->memory;
        log_buffer(row, buffer, 0);
    }
    if (given.words[context->event_at]) log_about(command, ORDER_RECORD, (uintptr_t)context->event);
    recorder_unlock();
    if (trial & TRIAL_WAIT) cl.Finish(request->queue);
}

/* Which word holds what; 0 is none. A side is a buffer, then its offset. */
/* clang-format off */
static const struct form {
    const char *name;
    int waits, blocking, size, from[2], to[2], host;
} forms[] = {
    {"ReadBuffer", 6, 2, 4, .from = {1, 3}, .host = 5},  {"WriteBuffer", 6, 2, 4, .to = {1, 3}, .host = 5},
    {"CopyBuffer", 6, 0, 5, {1, 3}, {2, 4}, 0},          {"FillBuffer", 6, 0, 5, .to = {1, 4}},
    {"MapBuffer", 6, 2, 5, .from = {1, 4}},              {"UnmapMemObject", .waits = 3},
    {"ReadBufferRect", 11, .blocking = 2},               {"WriteBufferRect", 11, .blocking = 2},
    {"ReadImage", 8, .blocking = 2},                     {"WriteImage", 8, .blocking = 2},
    {"MapImage", 8, .blocking = 2},                      {"CopyBufferRect", .waits = 10},
    {"CopyImage", .waits = 6},                           {"FillImage", .waits = 5},
    {"CopyImageToBuffer", .waits = 6},                   {"CopyBufferToImage", .waits = 6},
    {"MigrateMemObjects", .waits = 4},                   {"NativeKernel", .waits = 7},
    {"MarkerWithWaitList", .waits = 1},                  {"BarrierWithWaitList", .waits = 1},
    {"SVMMemcpy", 5, .blocking = 1},                     {"SVMMemFill", .waits = 5},
    {"SVMMap", 5, .blocking = 1},                        {"SVMUnmap", .waits = 2},
    {"AcquireGLObjects", .waits = 3},                    {"ReleaseGLObjects", .waits = 3},
};
/* clang-format on */

static const struct form *form_of(const char *name) {
    for (size_t i = 0; !strncmp(name, "clEnqueue", 9) && i < COUNT(forms); i++)
        if (!strcmp(forms[i].name, name + 9)) return &forms[i];
    return NULL;
}

static void log_accesses(const struct call *call, const struct form *form, struct ocl_buffer *const sides[2]) {
    uint64_t size = call->words[form->size];
    bool maps_to_write = !strcmp(form->name, "MapBuffer") && call->words[3] != CL_MAP_READ;
    if (sides[0])
        log_buffer((struct order_row){.kind = maps_to_write ? ORDER_WRITE : ORDER_READ, .size = size}, sides[0],
                   call->words[form->from[1]]);
    if (sides[1]) log_buffer((struct order_row){.kind = ORDER_WRITE, .size = size}, sides[1], call->words[form->to[1]]);
    if (form->host)
        log_about((struct order_row){.api = API_OPENCL, .size = size, .flags = ORDER_HOST_MEMORY},
                  form->to[0] ? ORDER_READ : ORDER_WRITE, call->words[form->host]);
}

/* Call it locked. Maps may share their memory, so each is logged as a write to a block of its own. */
static struct ocl_target log_target(const struct call *call, const struct form *form, uint64_t returned) {
    static uint64_t mappings;
    struct ocl_target target = {.address = form->host ? call->words[form->host] : returned,
                                .size = call->words[form->size],
                                .mapping = form->host ? 0 : ++mappings,
                                .queue = ARG(handle, 0)};
    if (target.mapping)
        log_about((struct order_row){.api = API_OPENCL, .size = target.size, .block = target.mapping}, ORDER_WRITE,
                  target.address);
    return target;
}

static uint64_t on_command(struct call *call) {
    const struct form *form = form_of(call->binding->name);
    const struct call given = *call;
    struct site site = python_site();
    handle queue = ARG(handle, 0), own_event = NULL;
    bool blocks = form->blocking && ARG(uint32_t, form->blocking), is_map = !strncmp(form->name, "Map", 3);
    bool watches = form->host && form->to[0] && !blocks;
    bool has_target = form->blocking && form->from[0] && !blocks;
    struct ocl_target target = {0};
    ocl_collect_probes(), ocl_check_sources();
    if (!strncmp(form->name, "Read", 4))
        ocl_unwatch_sources(form->host ? call->words[form->host] : 0,
                            form->host ? call->words[form->size] : UINT64_MAX);
    struct order_row command = ocl_order_row(ORDER_COMMAND, queue);
    struct ocl_buffer *sides[] = {form->from[0] ? ocl_hold_buffer(ARG(handle, form->from[0])) : NULL,
                                  form->to[0] ? ocl_hold_buffer(ARG(handle, form->to[0])) : NULL};
    if (sides[1]) ocl_spoil_probes(sides[1], command.flags ? NULL : queue);

    enum race_trial trial = race_trial_for(call->binding->name, site.line);
    handle delay = trial & TRIAL_DELAY ? begin_delay(queue) : NULL, *waits = also_wait_for(call, form->waits, delay);
    if ((watches || has_target) && !call->words[form->waits + 2]) call->words[form->waits + 2] = (uintptr_t)&own_event;
    uint64_t returned = call_wrapped(call);
    free(waits);
    if (delay) cl.ReleaseEvent(delay);
    bool is_queued = is_map ? returned != 0 : !(int)returned;
    handle event = is_queued && call->words[form->waits + 2] ? *ARG(handle *, form->waits + 2) : NULL;
    if (is_queued && blocks) ocl_collect_probes(), ocl_check_sources();

    uint32_t wait_count = given.words[form->waits];
    bool is_barrier = !strncmp(form->name, "Barrier", 7), is_marker = !strncmp(form->name, "Marker", 6);
    command.flags |= (is_barrier ? ORDER_FENCES : 0) | ((is_barrier || is_marker) && !wait_count ? ORDER_JOINS : 0);
    recorder_lock();
    command.call = intern(call->binding->name), command.file = site.file, command.line = site.line;
    if (is_queued) {
        log_command(&command, wait_count, (const handle *)given.words[form->waits + 1]);
        log_accesses(call, form, sides);
        if (has_target) target = log_target(call, form, returned);
        target.event = event, target.root = sides[0] ? sides[0]->root : NULL;
        target.is_hosts = target.root && target.root->flags & CL_MEM_USE_HOST_PTR;
        target.is_in_order = !(command.flags & ORDER_OUT_OF_ORDER);
        if (event) log_about(command, ORDER_RECORD, (uintptr_t)event);
        if (blocks && command.flags & ORDER_OUT_OF_ORDER)
            log_about(command, ORDER_RECORD, BLOCKING_CALL), log_about(command, ORDER_HOST_WAITS_EVENT, BLOCKING_CALL);
        else if (blocks) log_about(command, ORDER_HOST_WAITS_STREAM, 0);
    }
    ocl_drop_buffer_locked(sides[0]), ocl_drop_buffer_locked(sides[1]);
    recorder_unlock();
    if (watches && event) ocl_watch_source(call->words[form->host], call->words[form->size], event);
    if (has_target && event) ocl_watch_target(target, site);
    if (own_event) cl.ReleaseEvent(own_event);
    if (is_queued && trial & TRIAL_WAIT) cl.Finish(queue);
    return returned;
}

/* clEnqueueMarker, clEnqueueBarrier and clEnqueueWaitForEvents, from OpenCL 1.1. */
static uint64_t on_old_marker(struct call *call) {
    int result = call_wrapped(call);
    if (result) return result;
    bool is_marker = strstr(call->binding->name, "Marker"), has_list = strstr(call->binding->name, "Wait");
    struct order_row command = ocl_order_row(ORDER_COMMAND, ARG(handle, 0));
    command.flags |= (is_marker ? 0 : ORDER_FENCES) | (has_list ? 0 : ORDER_JOINS);
    recorder_lock();
    log_command(&command, has_list ? ARG(uint32_t, 1) : 0, ARG(const handle *, 2));
    if (is_marker && call->words[1]) log_about(command, ORDER_RECORD, *ARG(uint64_t *, 1));
    recorder_unlock();
    return result;
}

handler *ocl_command_hook(const char *name) {
    bool is_old = !strcmp(name, "clEnqueueMarker") || !strcmp(name, "clEnqueueBarrier") ||
                  !strcmp(name, "clEnqueueWaitForEvents");
    return is_old ? on_old_marker : form_of(name) ? on_command : NULL;
}

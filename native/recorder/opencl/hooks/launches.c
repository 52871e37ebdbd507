/* Launches: each is recorded and checked against the device's limits before the driver sees it. */
#include "opencl/hooks/hooks.h"

/* The kernel's own limits on a device, kept for a launch that was refused or asked for too much. */
ROW(opencl_limits,
    uint64_t launch;
    uint64_t group_size;
    uint64_t required[3];
    uint32_t exceeded; /* before the driver was asked */
);

/* A launch that was given a buffer which the driver had already destroyed. */
ROW(opencl_stale,
    uint64_t launch;
    uint32_t argument;
    text_id created_file;
    uint32_t created_line;
    SITE_FIELDS /* of the release */
);

static struct table limits = TABLE("opencl-limits", opencl_limits, 1024);
static struct table stale = TABLE("opencl-stale", opencl_stale, 64);

/* Each is its kind and its payload's length, a byte each, then the payload. A long value keeps its start.
 * False if there is no room for it. */
static bool put_argument(struct launch *launch, const struct ocl_argument *argument) {
    const struct ocl_buffer *buffer = argument->buffer;
    const uint64_t words[] = {buffer ? buffer->size : argument->size, buffer ? (uintptr_t)buffer->root->memory : 0,
                              buffer ? buffer->origin : 0};
    size_t size = argument->value            ? (argument->size < 16 ? argument->size : 16)
                  : argument->kind == BUFFER ? (buffer->root == buffer ? 16 : 24)
                  : argument->kind == LOCAL  ? 8
                                             : 0;
    if (launch->argument_size + 2 + size > ARGUMENT_BYTES) return false;
    uint8_t *to = launch->arguments + launch->argument_size;
    to[0] = argument->kind, to[1] = size;
    memcpy(to + 2, argument->value ?: words, size);
    launch->argument_size += 2 + size;
    return true;
}

static uint64_t local_bytes(struct ocl_kernel *kernel, handle device) {
    if (kernel->measured_on == device) return kernel->local_bytes;
    uint64_t reported = 0, given = 0;
    (void)QUERY(cl.GetKernelWorkGroupInfo, reported, kernel->kernel, device, CL_KERNEL_LOCAL_MEM_SIZE);
    for (uint32_t index = 0; index < kernel->count; index++)
        if (kernel->arguments[index].kind == LOCAL) given += kernel->arguments[index].size;
    /* Some drivers leave the arguments out. */
    kernel->local_bytes = reported >= given ? reported : reported + given;
    kernel->measured_on = device;
    return kernel->local_bytes;
}

static void keep_limits(const struct ocl_request *request, bool exceeded) {
    struct opencl_limits found = {.launch = request->launch.number, .exceeded = exceeded};
    (void)QUERY(cl.GetKernelWorkGroupInfo, found.group_size, request->kernel->kernel, request->device,
                CL_KERNEL_WORK_GROUP_SIZE);
    (void)QUERY(cl.GetKernelWorkGroupInfo, found.required, request->kernel->kernel, request->device,
                CL_KERNEL_COMPILE_WORK_GROUP_SIZE);
    static struct map rows_by_kernel;
    uint64_t key = request->launch.kernel * 2 + exceeded;
    recorder_lock();
    struct opencl_limits *row = map_get(&rows_by_kernel, key);
    if (!row) map_put(&rows_by_kernel, key, row = table_add(&limits));
    /* Of the launches that were let through with too much, the first counts. */
    if (row && !(exceeded && row->exceeded)) *row = found;
    if (row && row->launch == found.launch && exceeded) ocl_keep_launch(&request->launch);
    recorder_unlock();
}

static void forget_excess(const struct ocl_request *request) {
    recorder_lock();
    for (uint32_t number = 1; number <= table_length(&limits); number++) {
        struct opencl_limits *row = table_row(&limits, number);
        if (row->launch == request->launch.number) row->exceeded = false;
    }
    recorder_unlock();
}

/* True if the launch has a stale argument. Call it locked. */
static bool look_for_stale(const struct ocl_request *request) {
    for (uint32_t index = 0; index < request->kernel->count; index++) {
        const struct ocl_argument *argument = &request->kernel->arguments[index];
        if (argument->kind != BUFFER || !argument->buffer->destroyed) continue;
        /* With no parameter types, an integer may only look like an old handle. */
        struct opencl_stale *row =
            argument->address_space && table_length(&stale) < stale.capacity ? table_add(&stale) : NULL;
        if (row) {
            struct site created = argument->buffer->created_at;
            *row = (struct opencl_stale){request->launch.number, index, .created_file = created.file,
                                         .created_line = created.line};
            SET_SITE(row, argument->buffer->destroyed_at);
            ocl_keep_launch(&request->launch);
        }
        return true;
    }
    return false;
}

static void note_writes(const struct call *call, const struct ocl_request *request, struct site site) {
    for (uint32_t index = 0; index < request->kernel->count; index++) {
        const struct ocl_argument *argument = &request->kernel->arguments[index];
        if (ocl_is_writable(argument))
            argument->buffer->root->writer =
                (struct ocl_writer){intern(call->binding->name), request->launch.kernel, request->launch.number, site};
    }
}

static int launch(struct call *call, uint32_t dimensions, const size_t *offset, const size_t *global,
                  const size_t *local, int waits_at) {
    struct ocl_request request;
    request.queue = ARG(handle, 0), request.device = NULL, request.kernel = ocl_kernel(ARG(handle, 1)),
    request.offset = offset;
    request.wait_count = ARG(uint32_t, waits_at), request.wait_list = ARG(const handle *, waits_at + 1);
    uint64_t properties = 0;
    if (request.queue && QUERY(cl.GetCommandQueueInfo, request.device, request.queue, CL_QUEUE_DEVICE))
        (void)QUERY(cl.GetCommandQueueInfo, properties, request.queue, CL_QUEUE_PROPERTIES);
    request.facts = ocl_device(request.device);
    if (!request.kernel || !request.facts || dimensions < 1 || dimensions > 3 || !global)
        return FORWARD(.subject = request.kernel ? request.kernel->name : NULL).result;

    struct launch *record = &request.launch;
    memset(record, 0, offsetof(struct launch, arguments));
    record->api = API_OPENCL, record->device = request.facts->number, record->stream = (uintptr_t)request.queue;
    record->kernel = request.kernel->row, record->shared_bytes = local_bytes(request.kernel, request.device);
    record->flags = dimensions | (properties & CL_QUEUE_OUT_OF_ORDER ? OUT_OF_ORDER : 0);
    for (uint32_t axis = 0; axis < 3; axis++) {
        record->grid[axis] = axis < dimensions ? global[axis] : 1;
        if (local) record->block[axis] = axis >= dimensions ? 1 : local[axis] < UINT32_MAX ? local[axis] : UINT32_MAX;
    }
    for (uint32_t index = 0; index < request.kernel->count; index++)
        if (!put_argument(record, &request.kernel->arguments[index])) break;
    struct site site = python_site();
    SET_SITE(record, site);
    recorder_lock();
    record_launch(record);
    bool is_stale = look_for_stale(&request);
    recorder_unlock();

    /* Some drivers take such a launch, and then crash or overwrite their own memory. */
    bool exceeds = request.facts->local_memory && record->shared_bytes > request.facts->local_memory;
    if (exceeds) keep_limits(&request, true);
    ocl_continue_launch(&(struct launch_context){call, &request, waits_at + 2, is_stale, exceeds, .next = CHECKS});

    recorder_lock();
    bool first_refusal = record_launch_result(record);
    if (!record->result) note_writes(call, &request, site);
    recorder_unlock();
    if (record->result && exceeds) forget_excess(&request);
    if (first_refusal) keep_limits(&request, false);
    enum { NO_MEMORY_FOR_BUFFER = -4 };
    ocl_note_result(
        call, record->result,
        (struct failed_call){
            .subject = request.kernel->name, .device = record->device, .size = record->result == NO_MEMORY_FOR_BUFFER});
    return record->result;
}

uint64_t ocl_on_launch(struct call *call) {
    return launch(call, ARG(uint32_t, 2), ARG(const size_t *, 3), ARG(const size_t *, 4), ARG(const size_t *, 5), 6);
}

uint64_t ocl_on_task(struct call *call) {
    const size_t one = 1;
    return launch(call, 1, NULL, &one, &one, 2);
}

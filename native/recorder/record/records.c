#include "record/records.h"

#include "base/map.h"

ROW(progress, uint64_t stream; uint64_t finished; uint32_t api; int32_t device;);

/* A driver queues about a thousand launches on a stream, so the ring outlasts every unfinished one. */
static struct table launches = TABLE("launches", launch, 8192);
static struct table refusals = TABLE("refusals", launch, 1024);
static struct table kernels = TABLE("kernels", kernel, 1 << 17);
static struct table progress = TABLE("progress", progress, 4096);
static struct table allocations = TABLE("allocations", allocation, 1 << 18);
static struct table allocations_at_failure = TABLE("allocations-at-failure", allocation, 1 << 18);
static struct table freed = TABLE("freed", allocation, 16384);
static struct table failures = TABLE("failures", failure, 4096);

static struct map kernels_by_key, refusals_by_kernel, progress_by_stream, allocations_by_address, freed_by_address,
    failures_by_key;
static uint64_t launched;

AFTER_FORK(forget_records) { launched = 0; }

uint64_t launch_count(void) { return launched; }

static void *keyed_row(struct table *table, struct map *map, uint64_t key) {
    void *row = map_get(map, key);
    if (!row) map_put(map, key, row = table_add(table));
    return row;
}

uint32_t record_kernel(enum api api, const char *name, const char *parameters) {
    const uint32_t key[] = {api, intern(name), intern(parameters)};
    struct kernel *row = keyed_row(&kernels, &kernels_by_key, hash_bytes(0, key, sizeof key));
    if (!row) return 0;
    row->api = api, row->name = key[1], row->parameters = key[2];
    return table_number(&kernels, row);
}

struct kernel *kernel_row(uint32_t kernel) {
    return kernel && kernel <= table_length(&kernels) ? table_row(&kernels, kernel) : NULL;
}

void copy_launch(struct launch *to, const struct launch *from) {
    size_t kept = from->argument_size < ARGUMENT_BYTES ? from->argument_size : ARGUMENT_BYTES;
    memcpy(to, from, offsetof(struct launch, arguments) + kept);
}

void record_launch(struct launch *launch) {
    launch->number = ++launched;
    launch->time = now();
    launch->thread = thread_id();
    struct launch *row = ring_next(&launches);
    if (!row) return;
    copy_launch(row, launch);
    /* The ring is larger than the processor's caches, and the next unlock would wait for these lines. */
    for (int line = 0; line < 4; line++) __builtin_prefetch((char *)(row + 1) + line * 64, 1);
}

void record_launch_accepted(const struct launch *launch) {
    struct kernel *kernel = kernel_row(launch->kernel);
    if (kernel) __atomic_store_n(&kernel->last_accepted, launch->number, __ATOMIC_RELAXED);
}

void copy_recent_launches(struct table *to) {
    for (uint32_t number = 1; number <= table_length(&launches); number++) {
        struct launch *row = table_add(to);
        if (row) copy_launch(row, table_row(&launches, number));
    }
}

bool record_launch_result(const struct launch *launch) {
    if (!launch->result) return record_launch_accepted(launch), false;
    struct kernel *kernel = kernel_row(launch->kernel);
    uint32_t length = table_length(&launches);
    struct launch *row = length ? table_row(&launches, (launch->number - 1) % length + 1) : NULL;
    if (row && row->number == launch->number) row->result = launch->result;
    if (!kernel) return false;
    bool first = kernel->last_refused <= kernel->last_accepted;
    if (first && (row = keyed_row(&refusals, &refusals_by_kernel, launch->kernel))) copy_launch(row, launch);
    kernel->last_refused = launch->number;
    kernel->refusals++;
    return first;
}

void record_finished(enum api api, int device, uint64_t stream, uint64_t launch) {
    const uint64_t key[] = {api, device, stream};
    struct progress *row = keyed_row(&progress, &progress_by_stream, hash_bytes(0, key, sizeof key));
    if (row && row->finished < launch) *row = (struct progress){stream, launch, api, device};
}

void record_allocation(enum api api, int device, const char *call, uint64_t address, uint64_t size) {
    struct site site = python_site();
    recorder_lock();
    struct allocation *row = address ? keyed_row(&allocations, &allocations_by_address, address) : NULL;
    if (row) {
        *row = (struct allocation){address, size, now(), launched, .api = api, .device = device, .call = intern(call)};
        SET_SITE(row, site);
    }
    recorder_unlock();
}

struct allocation *find_allocation(uint64_t address) { return map_get(&allocations_by_address, address); }

const struct table *live_allocations(void) { return &allocations; }

/* An address that is freed again keeps its row, so churn at a few addresses doesn't push the others out. */
static struct allocation *freed_row(uint64_t address) {
    struct allocation *row = map_get(&freed_by_address, address);
    if (!row && (row = ring_next(&freed))) {
        if (row->address) map_remove(&freed_by_address, row->address);
        map_put(&freed_by_address, address, row);
    }
    return row;
}

static void retire(uint64_t address, struct site site) {
    struct allocation *live = map_remove(&allocations_by_address, address);
    if (!live) return;
    struct allocation *row = freed_row(address);
    if (row) {
        *row = *live;
        row->freed_time = now(), row->freed_after_launch = launched;
        row->freed_file = site.file, row->freed_line = site.line;
    }
    table_release(&allocations, live);
}

void record_free(uint64_t address) {
    struct site site = python_site();
    recorder_lock();
    retire(address, site);
    recorder_unlock();
}

void record_device_reset(enum api api, int device) {
    for (uint32_t number = 1; number <= table_length(&allocations); number++) {
        struct allocation *row = table_row(&allocations, number);
        if (row->address && row->api == api && row->device == device) retire(row->address, (struct site){0});
    }
}

/* A program that fails for lack of memory usually frees everything on its way out. */
static void keep_allocations(void) {
    uint32_t length = table_length(&allocations);
    while (table_length(&allocations_at_failure) < length)
        if (!table_add(&allocations_at_failure)) return;
    if (length)
        memcpy(table_row(&allocations_at_failure, 1), table_row(&allocations, 1), length * sizeof(struct allocation));
}

bool record_failure(struct failed_call call) {
    struct site site = python_site();
    recorder_lock();
    const uint32_t key[] = {call.api, call.result, intern(call.call), intern(call.subject), site.own};
    struct failure *row = keyed_row(&failures, &failures_by_key, hash_bytes(0, key, sizeof key));
    bool first = row && !row->count;
    if (first)
        *row = (struct failure){.time = now(),
                                .after_launch = launched,
                                .api = call.api,
                                .result = call.result,
                                .call = key[2],
                                .subject = key[3],
                                .own = site.own};
    if (row) {
        row->count++;
        row->last_time = now(), row->last_after_launch = launched;
        row->device = call.device, row->size = call.size, row->detail = intern(call.detail);
        SET_SITE(row, site);
    }
    if (call.size && !site.own) keep_allocations();
    recorder_unlock();
    return first;
}

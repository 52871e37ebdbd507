#include "record/collectives.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/map.h"

ROW(collective,
    uint64_t time;
    uint64_t number; /* from 1: among its group's collectives, or among the sends or the receives with its peer */
    uint64_t signature;
    uint64_t history; /* its group's, before this call */
    uint64_t elements;
    uint64_t shape[4];
    uint32_t dimensions;
    uint32_t group; /* a row of `groups` */
    uint32_t direction;
    int32_t peer;
    int32_t tag;
    uint32_t thread;
    text_id operation;
    text_id type;
    text_id detail;
    SITE_FIELDS
);
ROW(channel, uint64_t count; uint32_t group; uint32_t direction; int32_t peer;);
/* Outlasts the ring, so that a call which was skipped hours ago can still be named. */
ROW(call_site, uint64_t count; uint32_t group; text_id operation; text_id file; uint32_t line;);

static struct table groups = TABLE("groups", group, 4096);
static struct table collectives = TABLE("collectives", collective, 4096);
static struct table channels = TABLE("channels", channel, 1 << 16);
static struct table call_sites = TABLE("collective-sites", call_site, 4096);

static struct map channels_by_key, sites_by_key;
static struct site last_backward;
static _Atomic uint64_t calls;
static _Atomic bool has_device_group;

AFTER_FORK(forget_collectives) {
    last_backward = (struct site){0};
    calls = 0;
    has_device_group = false;
}

static uint64_t mixed(uint64_t hash, uint64_t value) { return ((hash ^ hash >> 29) + value + 1) * 0x9E3779B97F4A7C15u; }
static uint64_t text_hash(const char *text) { return text ? hash_bytes(0, text, strlen(text)) : 0; }

struct group *record_group(const char *world, const char *name, const char *members, const char *backend, int size,
                           int position) {
    if (!recorder_start()) return NULL;
    recorder_lock();
    struct group *group = table_add(&groups);
    if (group) {
        *group = (struct group){.time = now(), .size = size, .position = position, .world = intern(world)};
        group->name = intern(name), group->members = intern(members), group->backend = intern(backend);
        if (backend && strcmp(backend, "gloo") && size > 1) has_device_group = true;
    }
    recorder_unlock();
    if (!group) report_unwatched("the collectives of some groups, for lack of room");
    return group;
}

/* On a GPU the backward pass runs in threads of its own, so its collectives get the line that started it. */
EXPORT void firstfault_note_backward(void) {
    if (!recorder_start()) return;
    struct site site = python_site();
    recorder_lock();
    last_backward = site;
    recorder_unlock();
}

static bool is_autograd_thread(void) {
    static THREAD_LOCAL char name[16];
    if (!name[0]) prctl(PR_GET_NAME, name, 0, 0, 0);
    return !strncmp(name, "pt_autograd", strlen("pt_autograd"));
}

static void *keyed(struct table *table, struct map *map, uint64_t key) {
    void *row = map_get(map, key);
    if (!row && (row = table_add(table))) map_put(map, key, row);
    return row;
}

static void count_call(struct group *group, struct collective *row) {
    uint64_t in_group = mixed(0, row->group);
    if (row->direction == TO_ALL) {
        row->history = group->history;
        group->history = mixed(group->history, row->signature);
        group->lines = mixed(group->lines, row->line);
        row->number = ++group->count;
        uint64_t key = mixed(mixed(mixed(in_group, row->operation), row->file), row->line);
        struct call_site *site = keyed(&call_sites, &sites_by_key, key);
        if (site) *site = (struct call_site){site->count + 1, row->group, row->operation, row->file, row->line};
        return;
    }
    struct channel *channel = keyed(&channels, &channels_by_key, mixed(mixed(in_group, row->direction), row->peer));
    if (channel) *channel = (struct channel){row->number = channel->count + 1, row->group, row->direction, row->peer};
    group->doubtful |= !channel;
}

void record_collective(struct group *group, const struct collective_call *call) {
    struct site site = python_site();
    struct collective row = {.time = now(), .elements = call->elements, .dimensions = call->dimensions};
    row.direction = call->direction, row.peer = call->peer, row.tag = call->tag, row.thread = thread_id();
    row.signature = mixed(mixed(mixed(text_hash(call->operation), text_hash(call->type)), call->agreed), call->peer);
    memcpy(row.shape, call->shape, sizeof row.shape);
    bool in_backward = !site.file && is_autograd_thread();

    recorder_lock();
    SET_SITE(&row, in_backward ? last_backward : site);
    row.group = table_number(&groups, group);
    row.operation = intern(call->operation), row.type = intern(call->type), row.detail = intern(call->detail);
    count_call(group, &row);
    group->latest = row.time;
    struct collective *stored = ring_next(&collectives);
    if (stored) *stored = row;
    __atomic_add_fetch(&group->inside, 1, __ATOMIC_RELAXED);
    calls++;
    recorder_unlock();
}

void collective_returned(struct group *group, bool failed) {
    __atomic_sub_fetch(&group->inside, 1, __ATOMIC_RELAXED);
    if (failed) group->doubtful = true;
}

/* The watcher's word holds only until this process makes another call, so the file's name has the count. */
bool may_be_waiting_for_ranks(void) {
    char name[48], path[PATH_MAX];
    snprintf(name, sizeof name, "waits-for-no-rank-%" PRIu64, (uint64_t)calls);
    return has_device_group && !(process_file(path, name) && access(path, F_OK) == 0);
}

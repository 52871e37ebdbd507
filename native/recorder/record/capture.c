#include "record/capture.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>

#include "base/map.h"
#include "base/settings.h"

enum { MOST_SHAPES = 8 }; /* sampled for one kernel: a program whose sizes always change has no end of them */

ROW(capture,
    uint64_t launch;
    uint64_t time;
    uint64_t bytes;
    uint64_t grid[3];
    uint32_t block[3];
    uint32_t api;
    uint32_t state;
    uint32_t kernel;
    uint32_t in_graph;
    text_id why;
    SITE_FIELDS
);
ROW(timing, uint64_t nanoseconds; uint64_t launches; uint32_t api; uint32_t kernel;);

static struct table captures = TABLE("captures", capture, 1 << 14);
static struct table timings = TABLE("capture-times", timing, 1 << 14);
static struct map samples_by_shape, shapes_by_kernel, refusals_by_reason, timings_by_kernel;

enum capture_mode capture_mode;
static struct {
    uint64_t after, until, samples, limit;
    uint32_t block[3];
} request = {.limit = UINT64_C(4) << 30};
static _Atomic uint64_t bytes_kept;
static _Atomic bool found;
static _Atomic bool keeps_first; /* until a launch has passed: its answer may be what is wrong */

/* `run --capture KERNEL` comes with no plan. */
static void read_request(void) {
    const char *plan = getenv("FIRSTFAULT_CAPTURE_PLAN");
    unsigned mode = capture_kernel() ? CAPTURE_FAULTING : CAPTURE_OFF;
    if (plan)
        sscanf(plan, "%u %" SCNu64 " %" SCNu64 " %" SCNu64 " %u %u %u %" SCNu64, &mode, &request.after,
               &request.samples, &request.limit, request.block, request.block + 1, request.block + 2, &request.until);
    capture_mode = mode, keeps_first = !plan;
}

bool capture_enabled(void) {
    ONCE(read_request);
    return capture_mode != CAPTURE_OFF;
}

static bool name_matches(uint32_t kernel) {
    const struct kernel *row = kernel_row(kernel);
    return !capture_kernel() || (row && names_kernel(capture_kernel(), text_of(row->name)));
}

static uintptr_t count_in(struct map *map, uint64_t key, bool add) {
    uintptr_t count = (uintptr_t)map_get(map, key);
    if (add) map_put(map, key, (void *)(count + 1));
    return count;
}

static bool needs_sample(const struct launch *launch, bool count) {
    uint64_t shape =
        hash_bytes(hash_bytes(launch->kernel, launch->grid, sizeof launch->grid), launch->block, sizeof launch->block);
    uint64_t taken = count_in(&samples_by_shape, shape, false);
    if (taken >= request.samples) return false;
    if (!taken && count_in(&shapes_by_kernel, launch->kernel, count) >= MOST_SHAPES * request.samples) return false;
    count_in(&samples_by_shape, shape, count);
    return true;
}

static bool wanted(const struct launch *launch, bool count) {
    if (capture_mode == CAPTURE_OFF || capture_mode == CAPTURE_SERIAL || found || launch->number <= request.after)
        return false;
    if (request.until && launch->number > request.until) return false;
    if (request.block[0] && memcmp(request.block, launch->block, sizeof request.block)) return false;
    recorder_lock();
    bool matches = name_matches(launch->kernel) && (capture_mode != CAPTURE_SAMPLE || needs_sample(launch, count));
    recorder_unlock();
    return matches;
}

bool capture_wanted(const struct launch *launch) { return wanted(launch, true); }

bool capture_might_want(const struct launch *launch) { return wanted(launch, false); }

static struct capture *add_row(const struct launch *launch, uint64_t bytes, enum capture_state state) {
    struct capture *row = table_add(&captures);
    if (!row) return NULL;
    *row = (struct capture){launch->number,
                            now(),
                            bytes,
                            .api = launch->api,
                            .state = state,
                            .kernel = launch->kernel,
                            .in_graph = launch->graph != 0};
    memcpy(row->grid, launch->grid, sizeof row->grid);
    memcpy(row->block, launch->block, sizeof row->block);
    SET_SITE(row, *launch);
    return row;
}

static void refuse(const struct launch *launch, uint64_t bytes, enum capture_state state, const char *why) {
    recorder_lock();
    uint64_t key = (uint64_t)intern(why) << 32 | launch->kernel;
    struct capture *row = map_get(&refusals_by_reason, key);
    if (!row) map_put(&refusals_by_reason, key, row = add_row(launch, bytes, state));
    if (row) row->why = intern(why), row->bytes = bytes > row->bytes ? bytes : row->bytes;
    recorder_unlock();
}

/* One large sample must leave room for the others. */
uint64_t capture_room(void) {
    uint64_t left = bytes_kept < request.limit ? request.limit - bytes_kept : 0;
    return capture_mode == CAPTURE_SAMPLE ? left / 2 : left;
}

bool capture_fits(const struct launch *launch, uint64_t bytes) {
    if (bytes <= capture_room()) return true;
    refuse(launch, bytes, CAPTURE_TOO_LARGE, NULL);
    return false;
}

void capture_skipped(const struct launch *launch, const char *why) { refuse(launch, 0, CAPTURE_SKIPPED, why); }

static bool path_in(char *path, uint32_t number, const char *name) {
    char inner[NAME_MAX + 32];
    snprintf(inner, sizeof inner, "capture-%u/%s", number, name);
    return process_file(path, inner);
}

static void remove_files(uint32_t number) {
    char path[PATH_MAX];
    DIR *folder = path_in(path, number, "") ? opendir(path) : NULL;
    if (!folder) return;
    for (struct dirent *entry; (entry = readdir(folder));) unlinkat(dirfd(folder), entry->d_name, 0);
    closedir(folder);
    rmdir(path);
}

static bool give_up(uint32_t number) {
    const char *why = strerror(errno);
    remove_files(number);
    recorder_lock();
    struct capture *row = table_row(&captures, number);
    row->state = CAPTURE_SKIPPED, row->why = intern(why);
    recorder_unlock();
    return false;
}

uint32_t capture_open(const struct launch *launch, uint64_t bytes) {
    recorder_lock();
    struct capture *row = add_row(launch, bytes, CAPTURE_WRITING);
    uint32_t number = row ? table_number(&captures, row) : 0;
    recorder_unlock();
    char path[PATH_MAX];
    return number && ((path_in(path, number, "") && !mkdir(path, 0700)) || give_up(number)) ? number : 0;
}

bool capture_write(uint32_t number, const char *name, const void *bytes, size_t size) {
    char path[PATH_MAX];
    int file = number && path_in(path, number, name) ? open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600) : -1;
    if (file < 0) return number && errno != ENOENT && give_up(number);
    size_t done = 0;
    for (ssize_t step; done < size; done += step > 0 ? step : 0)
        if ((step = write(file, (const char *)bytes + done, size - done)) < 0 && errno != EINTR) break;
    return (close(file) == 0 && done == size) || give_up(number);
}

bool capture_keeps_passed(void) {
    return capture_mode == CAPTURE_FAULTING ? keeps_first : capture_mode != CAPTURE_REPEAT;
}

void capture_discard(uint32_t number) {
    if (!number) return;
    remove_files(number);
    recorder_lock();
    struct capture *row = table_row(&captures, number);
    if (row->state != CAPTURE_SKIPPED) table_release(&captures, row);
    recorder_unlock();
}

void capture_set(uint32_t number, enum capture_state state) {
    if (!number) return;
    if (state == CAPTURE_PASSED && !capture_keeps_passed()) return capture_discard(number);
    recorder_lock();
    struct capture *row = table_row(&captures, number);
    if (row->state != CAPTURE_SKIPPED) {
        row->state = state;
        if (state == CAPTURE_PASSED && capture_mode == CAPTURE_FAULTING) {
            keeps_first = false;
        } else if (state != CAPTURE_RUNNING) {
            bytes_kept += row->bytes;
            found = capture_mode != CAPTURE_SAMPLE;
        }
    }
    recorder_unlock();
}

void capture_timed(const struct launch *launch, uint64_t nanoseconds) {
    recorder_lock();
    struct timing *row = map_get(&timings_by_kernel, launch->kernel);
    if (row || map_put(&timings_by_kernel, launch->kernel, row = table_add(&timings))) {
        row->api = launch->api, row->kernel = launch->kernel, row->launches++;
        if (nanoseconds > row->nanoseconds) row->nanoseconds = nanoseconds;
    }
    recorder_unlock();
}

void capture_not_compared(const struct launch *launch) {
    recorder_lock();
    struct timing *row = map_get(&timings_by_kernel, launch->kernel);
    if (row && row->launches) row->launches--;
    recorder_unlock();
}

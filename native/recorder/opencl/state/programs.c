#include "opencl/state/programs.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/resource.h>

#include "base/map.h"
#include "opencl/state/devices.h"

/* One row for each distinct source, options and result. */
ROW(opencl_build,
    uint64_t source; /* its hash, which names the file opencl-HASH.cl; 0 for a binary or a linked program */
    uint64_t time; /* of the last */
    uint64_t after_launch;
    int32_t result;
    uint32_t device;
    uint32_t asked_for_names;
    text_id call;
    text_id options;
    text_id log;
    text_id folder; /* the working one, from which relative includes are found */
    SITE_FIELDS
);

enum { MOST_SOURCE_BYTES = 64 << 20, MOST_LOG_BYTES = 16 << 10 };

static struct table builds = TABLE("opencl-builds", opencl_build, 16384);
static struct map builds_by_key, builds_by_program, stored_sources;

uint32_t ocl_build_of(handle program, bool *has_source) {
    struct opencl_build *row = map_get(&builds_by_program, (uintptr_t)program);
    *has_source = row && row->source;
    return row ? table_number(&builds, row) : 0;
}

static bool write_file(const char *name, const void *data, size_t size) {
    char path[PATH_MAX];
    struct rlimit limit;
    if (!process_file(path, name) || getrlimit(RLIMIT_FSIZE, &limit) || size > limit.rlim_cur) return false;
    int file = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (file < 0) return false;
    size_t done = 0;
    for (ssize_t written; done < size && (written = write(file, (const char *)data + done, size - done)) > 0;)
        done += written;
    close(file);
    if (done < size) unlink(path);
    return done == size;
}

uint64_t ocl_store_source(const char *source) {
    static size_t stored_bytes;
    size_t size = strlen(source);
    uint64_t hash = hash_bytes(0, source, size) | 1;
    recorder_lock();
    bool is_new = !map_get(&stored_sources, hash), fits = stored_bytes + size <= MOST_SOURCE_BYTES;
    if (is_new && fits) stored_bytes += size, map_put(&stored_sources, hash, &stored_bytes);
    recorder_unlock();
    char name[32];
    snprintf(name, sizeof name, "opencl-%016" PRIx64 ".cl", hash);
    if (is_new && !(fits && write_file(name, source, size))) report_unwatched("some OpenCL sources, for lack of room");
    return hash;
}

void ocl_record_build(const struct call *call, const struct ocl_build *build, int result) {
    char *log = NULL, folder[PATH_MAX];
    handle device = build->devices[0];
    for (const handle *at = build->devices; build->program && *at && !log; at++) {
        size_t size = 0;
        log = QUERY_ALL(cl.GetProgramBuildInfo, size, build->program, *at, CL_PROGRAM_BUILD_LOG);
        if (log && size > MOST_LOG_BYTES) log[MOST_LOG_BYTES] = '\0';
        if (log && !log[strspn(log, " \n")]) free(log), log = NULL;
        if (log) device = *at;
    }
    const struct opencl_device *facts = ocl_device(device);
    const char *working = getcwd(folder, sizeof folder);
    struct site site = python_site();

    recorder_lock();
    const uint64_t parts[] = {build->source, intern(build->options), result};
    uint64_t key = hash_bytes(0, parts, sizeof parts);
    struct opencl_build *row = map_get(&builds_by_key, key);
    if (!row && (row = table_add(&builds))) {
        map_put(&builds_by_key, key, row);
        row->log = intern(log); /* only once: it may hold a temporary file's name */
    }
    if (row) {
        row->source = build->source, row->time = now(), row->after_launch = launch_count(), row->result = result;
        row->device = facts ? facts->number : 0, row->asked_for_names = build->asked_for_names;
        row->call = intern(call->binding->name), row->options = parts[1], row->folder = intern(working);
        SET_SITE(row, site);
    }
    map_remove(&builds_by_program, (uintptr_t)build->program);
    map_put(&builds_by_program, (uintptr_t)build->program, row);
    recorder_unlock();
    free(log);
}

const char *ocl_options_as_given(handle program) {
    recorder_lock();
    struct opencl_build *row = map_get(&builds_by_program, (uintptr_t)program);
    const char *given = row && row->asked_for_names ? text_of(row->options) : NULL;
    recorder_unlock();
    return given;
}

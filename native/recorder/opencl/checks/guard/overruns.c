/* The record of overwritten guards. */
#include "opencl/checks/guard/guard.h"

ROW(opencl_overrun,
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

static struct table overruns = TABLE("opencl-breaches", opencl_overrun, 256);

void ocl_record_overrun(const struct ocl_guard_job *check, const struct ocl_checked *buffer, int64_t first,
                        int64_t last, bool reaches_edge) {
    static struct map rows_by_place;
    if (check && check->is_silent) return;
    ocl_faults_seen++;
    const uint64_t place[] = {check ? check->launch.kernel : 0, buffer->argument, first < 0};
    uint64_t key = hash_bytes(0, place, sizeof place);
    struct opencl_overrun *row = map_get(&rows_by_place, key);
    if (!row && (row = table_add(&overruns))) {
        map_put(&rows_by_place, key, row);
        *row = (struct opencl_overrun){now(),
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

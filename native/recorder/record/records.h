/* What every GPU API records alike: kernels, launches, buffers and failing calls.
 * Unless a function says otherwise, call it with the recorder locked. Times are from now(). */
#pragma once

#include "record/python.h"

enum api { API_CUDA = 1, API_OPENCL = 2 };

#define ARGUMENT_BYTES 384

/* One row for each distinct name and parameter list, however often its module is loaded. */
ROW(kernel,
    uint64_t last_accepted; /* launch numbers */
    uint64_t last_refused;
    uint64_t refusals;
    uint32_t api;
    text_id name;
    text_id parameters; /* in a form that the API's reader knows */
);

ROW(launch,
    uint64_t number; /* from 1; in a graph's table, the graph's number */
    uint64_t time;
    uint64_t stream;
    uint64_t graph; /* the number of the graph that this launched, or 0 */
    uint64_t grid[3];
    uint32_t block[3];
    uint32_t kernel; /* a row of `kernels` */
    uint64_t shared_bytes;
    uint32_t api;
    int32_t device;
    int32_t result; /* the driver's answer */
    uint32_t thread;
    SITE_FIELDS
    uint32_t flags; /* the API's own */
    uint32_t argument_size; /* of all the arguments, of which the first ARGUMENT_BYTES are kept */
    uint8_t arguments[ARGUMENT_BYTES];
);

ROW(allocation,
    uint64_t address; /* or the buffer's handle, where the API has no addresses */
    uint64_t size;
    uint64_t time;
    uint64_t after_launch; /* how many launches had been made by then */
    uint64_t freed_time;
    uint64_t freed_after_launch;
    uint32_t api;
    int32_t device;
    text_id call; /* that allocated it */
    SITE_FIELDS
    text_id freed_file;
    uint32_t freed_line;
);

/* One row for each call, result and subject. */
ROW(failure,
    uint64_t count;
    uint64_t time; /* of the first */
    uint64_t last_time;
    uint64_t after_launch;
    uint64_t last_after_launch;
    uint64_t size; /* asked for by the last, if it was an allocation */
    uint32_t api;
    int32_t device;
    int32_t result;
    text_id call;
    text_id subject; /* such as a kernel's name */
    text_id detail;
    SITE_FIELDS /* of the last */
    uint32_t own; /* firstfault's own checks made the call */
);

/* The kernel's row number, or 0 if there is no room. */
uint32_t record_kernel(enum api api, const char *name, const char *parameters);
struct kernel *kernel_row(uint32_t kernel);

uint64_t launch_count(void);

/* Numbers and stamps a launch, and copies it into the ring. Call it before the driver, which may not return. */
void record_launch(struct launch *launch);
/* Records `launch->result`. A kernel's first refusal since it last launched is kept outside the ring, and
 * then this returns true. */
bool record_launch_result(const struct launch *launch);
/* The same for a launch that was accepted. It needs no lock. */
void record_launch_accepted(const struct launch *launch);
/* Adds the ring's launches to another table, which keeps them when the ring has wrapped. */
void copy_recent_launches(struct table *to);
/* Copies only the arguments that are in use. */
void copy_launch(struct launch *to, const struct launch *from);

/* Says that a stream's launches up to this number have finished. */
#define EVERY_STREAM UINT64_MAX
void record_finished(enum api api, int device, uint64_t stream, uint64_t launch);

/* These two take the lock themselves, and note the Python line. */
void record_allocation(enum api api, int device, const char *call, uint64_t address, uint64_t size);
void record_free(uint64_t address);

struct allocation *find_allocation(uint64_t address);
/* Every live buffer, among free rows whose address is 0. */
const struct table *live_allocations(void);
/* Forgets a device's buffers, as when its context is destroyed. */
void record_device_reset(enum api api, int device);

struct failed_call {
    enum api api;
    int device;
    int result;
    const char *call, *subject, *detail;
    uint64_t size; /* if not 0, the live allocations are kept as they are now, to show what held the memory */
};

/* Takes the lock itself. True the first time that this call fails in this way. */
bool record_failure(struct failed_call call);

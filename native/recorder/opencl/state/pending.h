/* Launches that are not known to have finished, and the records of whatever stops them. */
#pragma once

#include "opencl/state/devices.h"
#include "opencl/state/kernels.h"

/* A launch's `flags`, above its number of dimensions. Its `grid` is in work-items, and its `block` is all zero when
 * the driver is left to choose. */
enum { OUT_OF_ORDER = 4 };

/* One launch, while its hook runs. */
struct ocl_request {
    handle queue, device;
    const struct opencl_device *facts;
    struct ocl_kernel *kernel;
    const size_t *offset;
    uint32_t wait_count;
    const handle *wait_list;
    struct launch launch;
};

/* Work that a check has queued behind a launch. `collect` is called once its event has ended. */
struct ocl_follow_up {
    handle event; /* NULL if there is none */
    void (*collect)(void *data, bool has_run);
    void *data;
};

struct ocl_pending {
    struct ocl_pending *next;
    handle event; /* ours to release; NULL until the driver has answered */
    struct ocl_follow_up follow_up;
    const char *name;
    struct launch launch;
};

/* Call it before the driver, which may run the kernel at once. NULL if too many are pending. */
struct ocl_pending *ocl_add_pending(const struct ocl_request *request);
/* `event` is NULL if the driver refused the launch. `pending` must not be used afterwards. */
void ocl_launched(struct ocl_pending *pending, handle event, struct ocl_follow_up follow_up);

/* Forgets the launches that have finished. `after_wait` also waits for their follow-ups. */
void ocl_sweep(bool after_wait);

/* The number of the oldest pending launch, or of the next launch. Call it locked. */
uint64_t ocl_oldest_pending(void);

/* Whether the program holds a user event that it has yet to set. Waiting for its work could then deadlock. */
bool ocl_may_deadlock(void);
extern _Atomic int ocl_open_user_events;
/* The program has failed a user event, and with it the launches that wait for it. */
extern _Atomic bool ocl_failed_on_purpose;

/* Goes up whenever a guard is broken or touched. */
extern _Atomic unsigned ocl_faults_seen;

/* Waits for every launch so far, and for its follow-up. False if that could deadlock, or if a launch failed. */
bool ocl_wait_for_all(void);

enum ocl_stop_kind { CRASH = 1, GUARD_PAGE, LATE_ERROR, HANG };
enum { STATE_UNKNOWN = 99 };

ROW(opencl_stop,
    uint64_t time;
    uint64_t after_launch;
    uint64_t unfinished; /* how many launches were */
    uint64_t launches[8]; /* the first of them, and before those any that was running or had failed */
    int32_t states[8];
    uint32_t kind;
    int32_t result; /* a signal, or a call's result */
    int32_t signal_code;
    uint32_t access; /* 1 for a read, 2 for a write, 0 if unknown */
    uint64_t address;
    uint64_t code_offset; /* of the instruction within `object` */
    uint32_t is_wait; /* whether `call` waits for launches */
    uint32_t in_driver;
    uint32_t on_program_thread;
    uint64_t buffer; /* the one whose guard page it was */
    uint64_t buffer_size;
    int64_t buffer_offset;
    uint32_t buffer_freed;
    SITE_FIELDS
    char call[64];
    char kernel[256]; /* whose code was on the stack */
    char object[512]; /* empty for code that is in no file */
    char function[128];
);

/* Fills in the stop's launches and records it. It is safe in a signal handler, where `ask_driver` must be false
 * unless the thread is known to hold none of the driver's locks. */
void ocl_record_stop(struct opencl_stop *stop, bool ask_driver);

/* Whether a pending launch is of the kernel whose name is the first `length` bytes. Safe in a signal handler. */
bool ocl_is_pending(const char *name, size_t length);

/* stops.c, called locked. The first copies a launch out of the ring's reach. */
void ocl_keep_launch(const struct launch *launch);
void ocl_store_stop(struct opencl_stop *stop, const struct launch **listed);

/* After a failed call: records a stop if the failure is an earlier launch's. */
void ocl_look_for_late_error(const char *call, int result);

/* The oldest launch that the device has been given and has not finished, or 0. */
uint64_t ocl_oldest_busy(void);

/* --trace for programs with no framework: fingerprints of each launch's buffers, before and after it.
 *
 * An API's check copies the buffers to the host in the launch's own stream, so that the host does not wait, and calls
 * trace_finish when the copies have arrived. runfolder/launch_trace.py reads the tables. Call everything unlocked. */
#pragma once

#include "record/digest.h"
#include "record/records.h"

/* Of a launch. */
enum { HOST_WAITED = 1, HAS_HIDDEN_INPUTS = 2 };

struct traced_buffer {
    uint64_t identity, start, size; /* its address or handle, and the bytes of it that the launch was given */
    int32_t argument; /* the first that points into it, or -1 */
    text_id name; /* of that argument, or of a module's variable */
    enum contents contents;
    bool is_writable;
    uint64_t rival; /* set here: the number of an unfinished launch on another stream that has it too */
    bool is_contested; /* set here: there is such a launch, or a copy */
    uint8_t *before, *after; /* the check's copies, with room for trace_room(size) bytes. `after` only if writable */
};

struct trace_job {
    struct trace_job *next;
    struct launch launch; /* without its arguments */
    uint64_t code; /* tells two kernels of one name apart */
    uint64_t scalars; /* a hash of the arguments, with no address in it */
    uint32_t flags;
    void *check_data;
    uint32_t count;
    struct traced_buffer buffers[];
};

bool trace_enabled(void);

static inline uint64_t trace_room(uint64_t size) { return (size + 63) / 64 * 64; }

/* With room for so many buffers. NULL if the trace is full. */
struct trace_job *trace_new_job(const struct launch *launch, uint32_t most_buffers);
/* Call it once the job has its buffers, and before the launch. */
void trace_begin(struct trace_job *job);
/* Records the job if its launch ran and its copies arrived, and frees it. It makes no driver call. */
void trace_finish(struct trace_job *job, bool has_run);

/* The program queues a write to a buffer that is no launch's. */
void trace_note_write(uint64_t identity, uint64_t stream);

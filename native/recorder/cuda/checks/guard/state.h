/* What the guard's files share. A context's own mutex guards it and its buffers, and is held while our kernels are
 * launched, so that no buffer goes away under one. Take it before the recorder's lock, never after. */
#pragma once

#include "base/map.h"
#include "cuda/checks/guard/guard.h"

enum {
    PATTERN = 0xA5, /* as a number it is tiny, so that a harmless stray read stays harmless */
    DRIVER_ZONE = 4096,
    POOL_ZONE = 512,
    INDEX_BITS = 18,
    MOST_BUFFERS = 1 << INDEX_BITS,
    MOST_REPORTS = 8192,
    MOST_CONTEXTS = 64,
    POISONED_END = 512 << 10,
    MOST_STREAMS = 4096,
    THREADS = 512,
    MOST_ITEMS = 168,
    NO_TIMING = 2, /* an event flag */
};

/* A tag is a buffer's id, shifted past these bits. The kernel knows the layout too. */
enum { IF_ALIVE = 1, IS_ARGUMENT = 2, IN_FRONT = 4, IS_FREED = 8, FLAG_BITS = 4, ALIVE_SHIFT = 3 };

enum kind { PLAIN = 1, STREAM_ORDERED, POOLED, IMPORTED };
enum phase { FILL, BEFORE, AFTER, SWEEP, COPY_TO, COPY_FROM };

struct buffer {
    device_pointer address; /* these two as the program knows them */
    uint64_t size;
    uint64_t extent; /* from the address to the end of its block */
    uint32_t front, back; /* the zones' lengths; both 0 if it has none */
    uint32_t id; /* its index, under a count of that index's uses */
    uint32_t front_lent_to; /* the id of an unpadded block that has taken the front zone's bytes */
    enum kind kind;
    bool freed;
    bool is_segment; /* a framework carves its own buffers out of it */
    bool in_graph;
    uint64_t capture; /* the capture during which it was allocated, or 0 */
    struct stream_info *stream_info; /* where its zones were filled; NULL if the host waited for that */
    uint64_t fill;
    struct stream_info *checked_on; /* the last check: where, and after how much of the context's work */
    uint64_t checked_at;
    uint64_t listed_at;
    struct site site, freed_site;
    uint64_t after_launch, freed_after_launch;
    handle freed_event;
    struct buffer *next; /* in a queue */
};

/* Buffers that don't overlap, by address. */
struct index {
    struct entry {
        device_pointer address, end;
        struct buffer *buffer;
    } *entries;
    size_t count, room;
};

struct queue {
    struct buffer *first, *last;
    uint64_t count, bytes;
};

/* What we know of a stream. */
struct stream_info {
    uint64_t key;
    uint32_t number;
    uint32_t checks_finished; /* what its counter on the device will reach */
    handle filled; /* an event after its latest fill */
    uint64_t fills, recorded;
    uint64_t capture;
    device_pointer scratch;
    bool scratch_in_use;
    struct stream_info *next;
};

struct range {
    device_pointer address;
    uint32_t length, tag;
};

/* Host memory that our kernel reads and writes; kernel.c has the same offsets. */
struct mapped_memory {
    uint32_t count;
    uint64_t replay; /* the number of the graph launch that began last */
    struct report {
        uint64_t launch, stream, replay;
        struct range range;
        uint32_t first, last; /* changed bytes, from the range's start */
        uint32_t phase, ready;
        uint64_t unused;
    } reports[MOST_REPORTS] __attribute__((aligned(64)));
    uint32_t alive[MOST_BUFFERS]; /* by index: a tag's upper bits, while its zones can be trusted */
};

/* The kernel's parameters. */
struct guard_params {
    device_pointer mapped;
    uint64_t after, before; /* the launches that the checks belong to */
    uint64_t stream;
    device_pointer copy; /* to compare with, instead of the pattern */
    uint32_t count;
    uint32_t stream_info, target,
        ordered; /* if ordered, the fills wait until the stream_info's counter reaches the target */
    struct item {
        struct range range;
        uint32_t first_block;
        uint16_t task, blocks; /* the task is a phase */
    } items[MOST_ITEMS];
};

struct batch {
    struct guard_params params;
    handle stream;
    struct stream_info *stream_info;
    uint32_t blocks, after_blocks;
    bool has_fills;
};

struct context {
    pthread_mutex_t mutex;
    handle handle; /* NULL once it has ended */
    int device;
    bool is_primary, usable, has_pool, starts_early;
    handle kernels[3], own_stream;
    struct batch batch;
    volatile struct mapped_memory *mapped;
    device_pointer mapped_on_device;
    uint32_t collected;
    struct buffer *buffers;
    uint32_t buffers_made;
    struct queue spare, quarantines[2]; /* of plain and of stream-ordered buffers */
    struct index driver_buffers, pooled_buffers;
    struct stream_info *stream_infos;
    struct map infos_by_stream, waits;
    uint64_t work, lists, poisoned_bytes;
};

/* setup.c */
struct context *lock_current_context(void);
void guard_context_ending(handle context, int device);
void guard_context_ended(handle context, int device);

/* contexts.c. Each `lock_` function returns a locked context, or NULL. */
struct context *lock_known_context(void); /* the current one, if it needs no setting up */
struct context *lock_context_holding(device_pointer address);
void unlock_context(struct context *context);
struct context *context_number(size_t number);
struct context *find_context(handle current);
struct context *add_context(size_t number, struct context *context);
void forget_contexts(void);

/* buffers.c */
struct buffer *add_buffer(struct context *context, enum kind kind, device_pointer address, uint64_t size,
                          uint64_t extent);
void remove_buffer(struct context *context, struct buffer *buffer);
void mark_freed(struct context *context, struct buffer *buffer);
/* Says whether checks that are already queued, or in a graph, may still look at it. */
void set_alive(struct context *context, const struct buffer *buffer, bool alive);
struct buffer *buffer_in(const struct index *index, device_pointer address);
/* The innermost one. */
struct buffer *buffer_at(const struct context *context, device_pointer address);
/* NULL if the buffer has changed since the tag was made. */
struct buffer *buffer_of_tag(const struct context *context, uint32_t tag);
void remove_buffers_in(struct context *context, struct index *index, device_pointer address, uint64_t size);
void enqueue(struct queue *queue, struct buffer *buffer);
struct buffer *dequeue(struct queue *queue);
static inline uint32_t tag_of(const struct buffer *buffer) {
    return buffer->id << FLAG_BITS | (buffer->freed ? IS_FREED : 0);
}

/* kernel.c */
bool load_kernels(struct context *context);
int launch_guard_kernel(struct context *context);

/* batches.c. Items go to the stream that was last named; our own has no stream_info. */
enum contents { UNTOUCHED, POISON, POISON_AT_ENDS, AS_ZONE };
void use_stream(struct context *context, handle stream, struct stream_info *stream_info);
void add_check(struct context *context, enum phase phase, uint64_t launch, struct range range);
void add_fills(struct context *context, const struct buffer *buffer, enum contents contents);
bool send_batch(struct context *context);
bool send_unless_it_can_wait(struct context *context, uint64_t capture);
void record_fills(struct stream_info *stream_info, handle stream);
bool can_check(const struct buffer *buffer, uint64_t capture);
void add_zones(struct context *context, const struct buffer *buffer, uint32_t tag, enum phase phase, uint64_t launch);
void add_sweep(struct context *context, const struct buffer *buffer);

static inline uint32_t at_most(uint64_t size, uint32_t most) { return size < most ? size : most; }

/* launches.c */
void guard_launch(struct launch_context *context);

/* streams.c */
struct stream_info *stream_info_of(struct context *context, handle stream);
/* The capture that the stream is in, or 0. */
uint64_t capture_of(handle stream);
/* Fills a new buffer and its zones in stream order, or, on our own stream, before it returns. */
bool fill_new_buffer(struct context *context, struct buffer *buffer, handle stream);
void order_after_fill(struct context *context, const struct buffer *buffer, handle stream, uint64_t capture);
void order_after_every_fill(struct context *context, handle stream, uint64_t capture);

/* overruns.c */
void collect_overruns(void);
void note_context_guarded(const struct context *context);
void count_guarded(enum kind kind);
void count_unchecked_copy(void);
void note_bad_copy(const struct buffer *buffer, enum phase phase, const char *call, device_pointer address,
                   uint64_t size);
void note_freed_argument(const struct buffer *buffer, const struct launch *launch);
/* Keeps a captured launch, which has no number, and returns what stands for one in reports. */
uint64_t number_for_captured(const struct launch *launch);

/* allocations.c, ipc.c, copies.c, nodes.c */
handler on_guarded_allocate, on_guarded_pitched, on_guarded_allocate_async, on_guarded_free, on_guarded_free_async;
handler on_managed_allocate, on_create_pool;
handler on_export, on_import, on_close_import, on_address_range, on_pointer_attribute, on_pointer_attributes;
handler *copy_hook(const char *name);
handler on_list_nodes, on_node_call, on_executable_node_call;
bool is_guard_node(handle node);

/* pytorch.c: pads tensors from now on, if PyTorch is loaded. */
void guard_pytorch(void);

/* pools.c: what a framework's pool tells us. The CuPy hook calls these from Python. */
EXPORT void firstfault_pool_took(device_pointer address, uint64_t extent);
EXPORT void firstfault_pool_guard(device_pointer address, uint64_t size, handle stream);
EXPORT void firstfault_pool_gave_back(device_pointer address);
/* The bytes that a pool must add to each request. */
EXPORT uint64_t firstfault_pool_padding(void);
EXPORT void firstfault_pool_unguarded(const char *what);
/* A pool's memory has gone back to the driver. */
void guard_unmapped(device_pointer address, uint64_t size);

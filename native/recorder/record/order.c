/* The log keeps its first rows and its latest ones. A stretch between two moments when every stream was idle is dropped
 * if only one stream worked in it, as it can hold no race. So most programs keep almost nothing. */
#include "record/order.h"

#include "base/map.h"

enum { FIRST_ROWS = 1 << 17, LATEST_ROWS = 1 << 17, MOST_BUSY = 64, PROBES_PER_KERNEL = 16, MOST_DELAYS = 200 };
enum { LONGEST_UNUSED = 4096 /* commands */ };

ROW(order_totals,
    uint64_t rows; /* a row with a higher number is left over from a dropped stretch */
    uint64_t commands;
    uint64_t overlaps; /* how many stretches had work on several streams, or an access by the host */
);

static struct table order = TABLE("order", order_row, FIRST_ROWS + LATEST_ROWS);
static struct table totals_table = TABLE("order-totals", order_totals, 1);
static struct table probes = TABLE("write-probes", write_probe, 1 << 16);

static struct stretch {
    struct order_totals *totals;
    uint64_t start;
    bool overlaps, has_too_many;
    uint32_t busy_count;
    struct busy {
        uint64_t stream;
        int device;
        uint32_t api, flags;
        uint64_t last_command;
    } busy[MOST_BUSY];
} stretch;

AFTER_FORK(forget_stretch) { stretch = (struct stretch){0}; }

static bool enabled;
static struct {
    enum race_trial action;
    uint32_t line;
    char *name;
} trial;

/* FIRSTFAULT_RACE_TRIAL is "delay LINE NAME" or "wait LINE NAME", which delays too. */
static void read_settings(void) {
    const char *asked = getenv("FIRSTFAULT_RACES"), *plan = getenv("FIRSTFAULT_RACE_TRIAL");
    char action[8];
    int name_at = 0;
    enabled = asked && *asked;
    if (plan && sscanf(plan, "%7s %u %n", action, &trial.line, &name_at) == 2 && (trial.name = strdup(plan + name_at)))
        trial.action = strcmp(action, "delay") ? TRIAL_WAIT : TRIAL_DELAY;
}

bool races_enabled(void) {
    ONCE(read_settings);
    return enabled;
}

enum race_trial race_trial_for(const char *name, uint32_t line) {
    static _Atomic unsigned delays;
    if (!trial.action || line != trial.line || !name || strcmp(name, trial.name)) return TRIAL_NONE;
    return (trial.action & TRIAL_WAIT) | (delays++ < MOST_DELAYS ? TRIAL_DELAY : 0);
}

static void note_overlap(void) {
    stretch.totals->overlaps += !stretch.overlaps;
    stretch.overlaps = true;
}

static void note_busy(const struct order_row *row) {
    struct busy *at = stretch.busy, *end = at + stretch.busy_count;
    while (at < end && (at->stream != row->stream || at->device != row->device)) at++;
    if (row->flags & ORDER_OUT_OF_ORDER || (at == end && stretch.busy_count)) note_overlap();
    uint32_t flags = row->flags & (ORDER_LEGACY | ORDER_BLOCKING | ORDER_OUT_OF_ORDER);
    stretch.totals->commands++;
    if (at == stretch.busy + MOST_BUSY) return (void)(stretch.has_too_many = true);
    *at = (struct busy){row->stream, row->device, row->api, flags, stretch.totals->commands};
    stretch.busy_count += at == end;
}

static void note_idle(const struct order_row *row) {
    for (uint32_t i = stretch.busy_count; i--;)
        if (stretch.busy[i].device == row->device &&
            (row->kind == ORDER_HOST_WAITS_DEVICE || stretch.busy[i].stream == row->stream))
            stretch.busy[i] = stretch.busy[--stretch.busy_count];
    if (stretch.busy_count || stretch.has_too_many) return;
    if (!stretch.overlaps) stretch.totals->rows = stretch.start;
    stretch.start = stretch.totals->rows, stretch.overlaps = false;
}

static void append(const struct order_row *row) {
    uint64_t count = stretch.totals->rows;
    uint32_t slot = count < FIRST_ROWS ? count : FIRST_ROWS + (count - FIRST_ROWS) % LATEST_ROWS;
    struct order_row *kept = slot < table_length(&order) ? table_row(&order, slot + 1) : table_add(&order);
    if (kept) *kept = *row, kept->number = count + 1;
    stretch.totals->rows = count + 1;
    if (row->kind == ORDER_COMMAND) note_busy(row);
    if (row->kind == ORDER_HOST_READ || row->kind == ORDER_HOST_WRITE) note_overlap();
    if (row->kind == ORDER_HOST_WAITS_STREAM || row->kind == ORDER_HOST_WAITS_DEVICE) note_idle(row);
}

/* Libraries leave streams that nobody waits for. One that has long been unused counts as waited for. */
static void retire_unused_streams(void) {
    for (uint32_t i = stretch.busy_count; i--;) {
        struct busy busy = stretch.busy[i];
        if (stretch.totals->commands - busy.last_command > LONGEST_UNUSED)
            append(&(struct order_row){.kind = ORDER_HOST_WAITS_STREAM,
                                       .stream = busy.stream,
                                       .device = busy.device,
                                       .api = busy.api,
                                       .flags = busy.flags});
    }
}

void log_order(const struct order_row *row) {
    if (!stretch.totals && !(stretch.totals = table_add(&totals_table))) return;
    append(row);
    if (row->kind == ORDER_HOST_WAITS_STREAM) retire_unused_streams();
}

bool wants_probe(uint32_t kernel, uint64_t shape) {
    static struct map counts_by_kernel, counts_by_shape;
    uintptr_t of_kernel = (uintptr_t)map_get(&counts_by_kernel, kernel);
    if (of_kernel >= PROBES_PER_KERNEL || trial.action) return false;
    uintptr_t of_shape = (uintptr_t)map_get(&counts_by_shape, shape + kernel);
    return of_shape < 2 && map_put(&counts_by_shape, shape + kernel, (void *)(of_shape + 1)) &&
           map_put(&counts_by_kernel, kernel, (void *)(of_kernel + 1));
}

void record_probe(struct write_probe probe, const uint8_t bytes[2 * PROBE_SIDE]) {
    const uint8_t *after = bytes + PROBE_SIDE;
    if (!memcmp(bytes, after, PROBE_SIDE)) return;
    size_t changed_words = 0;
    for (size_t at = PROBE_PART; at < 2 * PROBE_PART; at += 4) changed_words += memcmp(bytes + at, after + at, 4) != 0;
    probe.head_changed = memcmp(bytes, after, 8) != 0;
    probe.is_filled = memcmp(bytes, after, PROBE_PART) &&
                      memcmp(bytes + 2 * PROBE_PART, after + 2 * PROBE_PART, PROBE_PART) &&
                      changed_words * 8 > probe_part_size(probe.size);
    probe.before = hash_bytes(0, bytes, PROBE_SIDE), probe.after = hash_bytes(0, after, PROBE_SIDE);
    struct write_probe *row = table_add(&probes);
    if (row) *row = probe;
}

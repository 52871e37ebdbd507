/* Runs a launch twice on the same inputs. Copies and comparisons stay on the device until two results differ.
 * The program goes on with the last result. */

#include "base/map.h"
#include "cuda/checks/capture/capture.h"

/* differ(a, b, size, flag) sets *flag if any byte differs. */
static const char DIFFER[] =
    ".version 6.0\n.target sm_50\n.address_size 64\n"
    ".visible .entry differ(.param .u64 pa, .param .u64 pb, .param .u64 psize, .param .u64 pflag) {\n"
    " .reg .u64 a, b, size, flag, at, step, p; .reg .u32 x, y; .reg .pred q;\n"
    " ld.param.u64 a, [pa]; ld.param.u64 b, [pb]; ld.param.u64 size, [psize]; ld.param.u64 flag, [pflag];\n"
    " mov.u32 x, %ctaid.x; mov.u32 y, %tid.x; mad.lo.u32 x, x, 256, y; cvt.u64.u32 at, x;\n"
    " mov.u32 x, %nctaid.x; mul.wide.u32 step, x, 256;\n"
    "next: setp.ge.u64 q, at, size; @q ret;\n"
    " add.u64 p, a, at; ld.u8 x, [p]; add.u64 p, b, at; ld.u8 y, [p]; add.u64 at, at, step;\n"
    " setp.eq.u32 q, x, y; @q bra next;\n"
    " st.u32 [flag], 1; ret;\n}\n";

enum { FLAG_ROOM = 256, MORE_PAIRS = 3 };
enum outcome { SAME, DIFFERENT, FAILED };
enum known { DIRECT = 1, INDIRECT, ALWAYS_VARIES };

static struct {
    uint64_t context;
    handle differ;
    device_pointer scratch; /* a flag, then each region as it was before, then each after the first run */
    size_t size;
} device;
static struct map known_by_kernel;

static size_t rounded(size_t size) { return (size + 255) / 256 * 256; }

static bool prepare(const struct snapshot *snapshot) {
    uint64_t context = 0;
    driver()->cuCtxGetId(NULL, &context);
    if (context != device.context || !device.scratch) {
        handle module;
        device = (typeof(device)){.context = context};
        if (!driver()->cuModuleLoadData(&module, DIFFER))
            driver()->cuModuleGetFunction(&device.differ, module, "differ");
    }
    size_t size = FLAG_ROOM + 2 * (snapshot->size + 256 * snapshot->count);
    if (size <= device.size) return true;
    if (device.scratch) driver()->cuMemFree_v2(device.scratch);
    device.size = size;
    if (driver()->cuMemAlloc_v2(&device.scratch, size)) device.scratch = device.size = 0;
    return device.size;
}

/* True too if it can't tell, which leaves it to the host. */
static bool may_differ(device_pointer one, device_pointer other, uint64_t size, handle stream) {
    uint32_t flag = 1;
    struct launch_config config = {
        {size < 4096 * 256 ? (size + 255) / 256 : 4096, 1, 1}, {256, 1, 1}, .stream = stream};
    return !device.differ || driver()->cuMemsetD2D32Async(device.scratch, 4, 0, 1, 1, stream) ||
           driver()->cuLaunchKernelEx(&config, device.differ, (void *[]){&one, &other, &size, &device.scratch}, NULL) ||
           read_device(&flag, device.scratch, sizeof flag, stream) || flag;
}

/* Runs the next statement for each region, with the places of its two copies. */
#define EACH_REGION(snapshot)                                                                                   \
    for (struct region *region = (snapshot)->regions, *end = region + (snapshot)->count; end; end = NULL)       \
        for (device_pointer before = device.scratch + FLAG_ROOM, first;                                         \
             region < end && (first = before + rounded(region->where.size)); before += 2 * rounded(region++->where.size))

static int copy(device_pointer to, device_pointer from, const struct region *region, handle stream) {
    return driver()->cuMemcpyAsync(to, from, region->where.size, stream);
}

/* Only what the launch changed is put back: the rest may be read-only, or the host's to write. */
static int run_again(const struct snapshot *snapshot) {
    handle stream = snapshot->pending->stream;
    int failed = 0;
    EACH_REGION(snapshot) failed |= copy(first, region->where.address, region, stream);
    if (failed) return failed;
    EACH_REGION(snapshot)
        if (may_differ(before, first, region->where.size, stream))
            failed |= copy(region->where.address, before, region, stream);
    return failed || (int)forward(snapshot->pending->call) || driver()->cuStreamSynchronize(stream);
}

static void forget_results(struct region *region) {
    for (int run = 0; run < 2; run++) free(region->results[run]), region->results[run] = NULL;
}

/* The first pair of runs to differ leaves its results in the regions. */
static enum outcome run_and_compare(struct snapshot *snapshot, bool keep) {
    handle stream = snapshot->pending->stream;
    if (run_again(snapshot)) return FAILED;
    enum outcome outcome = SAME;
    EACH_REGION(snapshot) {
        size_t size = region->where.size;
        if (!may_differ(first, region->where.address, size, stream)) continue;
        uint8_t *one = malloc(size), *other = malloc(size);
        if (one && other && !read_device(one, first, size, stream) &&
            !read_device(other, region->where.address, size, stream) && results_differ(one, other, size)) {
            outcome = DIFFERENT;
            if (keep) region->results[0] = one, region->results[1] = other, one = other = NULL;
        }
        free(one), free(other);
    }
    return outcome;
}

static bool always_varies(struct snapshot *snapshot) {
    for (int pair = 0; pair < MORE_PAIRS; pair++)
        if (run_and_compare(snapshot, false) != DIFFERENT) return false;
    return true;
}

static enum known know(const struct pending *pending, enum known update) {
    recorder_lock();
    if (update) map_put(&known_by_kernel, pending->launch.kernel, (void *)(uintptr_t)update);
    enum known known = (uintptr_t)map_get(&known_by_kernel, pending->launch.kernel);
    recorder_unlock();
    return known;
}

static void keep(struct snapshot *snapshot) {
    const struct pending *pending = snapshot->pending;
    bool is_read = true;
    snapshot->always_varies = always_varies(snapshot);
    /* Libraries have kernels that hand out slots in the order of arrival, and so never give the same bytes twice. */
    if (snapshot->always_varies && is_from_library(snapshot)) {
        know(pending, ALWAYS_VARIES);
        capture_skipped(&pending->launch,
                        "it is a library's, and gives another result every time, which may be by design");
    } else {
        EACH_REGION(snapshot) is_read = is_read && read_region(region, before, pending->stream);
        if (is_read) save_snapshot(snapshot, CAPTURE_DIFFERED);
    }
    EACH_REGION(snapshot) forget_results(region);
}

static const char *why_not_repeatable(const struct snapshot *snapshot) {
    if (program_has_surfaces) return "the program has surfaces, whose contents cannot be put back";
    if (snapshot->image->globals_unknown) return "its module's variables could not be listed";
    for (size_t i = 0; i < snapshot->count; i++)
        if (!strncmp(text_of(snapshot->regions[i].where.call), "cuIpc", 5))
            return "it shares memory with another process";
    return prepare(snapshot) ? NULL : "the device had no room for a copy of its memory";
}

int launch_and_repeat(const struct pending *pending) {
    enum known known = know(pending, 0);
    if (known == ALWAYS_VARIES || driver()->cuCtxSynchronize()) return call_wrapped(pending->call);
    /* Looking for pointers inside buffers means copying them to the host, so a kernel that had none is trusted. */
    struct snapshot *snapshot = take_snapshot(pending, known != DIRECT);
    const char *why_not = snapshot ? why_not_repeatable(snapshot) : NULL;
    if (why_not) capture_skipped(&pending->launch, why_not);
    int failed = !snapshot || why_not, ending;
    if (!failed)
        EACH_REGION(snapshot) {
            if (known != INDIRECT) known = know(pending, region->holds_pointers ? INDIRECT : DIRECT);
            failed |= copy(before, region->where.address, region, pending->stream);
        }
    int result = launch_and_wait(pending, &ending);
    if (ending) return result;
    enum outcome outcome = failed ? FAILED : run_and_compare(snapshot, true);
    if (outcome == DIFFERENT) keep(snapshot);
    if (outcome != SAME) capture_not_compared(&pending->launch);
    if (outcome == FAILED && snapshot && !why_not) capture_skipped(&pending->launch, "the driver refused to repeat it");
    return result;
}

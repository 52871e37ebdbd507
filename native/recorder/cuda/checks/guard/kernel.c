/* The guards' one kernel, as PTX that the driver compiles, so that building firstfault needs no CUDA toolkit. */
#include "cuda/checks/guard/state.h"

_Static_assert(offsetof(struct mapped_memory, reports) == 64 && sizeof(struct report) == 64,
               "the PTX has these offsets");
_Static_assert(offsetof(struct mapped_memory, alive) == 524352 && MOST_REPORTS == 8192 && MOST_STREAMS == 4096,
               "and these");
_Static_assert(offsetof(struct guard_params, items) == 56 && sizeof(struct item) == 24 && PATTERN == 0xA5, "and these");

/* Each block finds its item, and its own number and the count of blocks within that item. */
#define FIND_ITEM                                                                                        \
    "  mov.u32 block, %ctaid.x; mov.u32 low, 0; ld.param.u32 high, [given+40]; mov.u64 orders, given;\n" \
    "SEARCH: add.u32 at, low, high; shr.u32 at, at, 1; mad.wide.u32 row, at, 24, orders;\n"              \
    "  ld.param.u32 value, [row+72]; setp.eq.u32 flag, at, low; @flag bra FOUND;\n"                      \
    "  setp.le.u32 flag, value, block; @flag mov.u32 low, at; @!flag mov.u32 high, at; bra SEARCH;\n"    \
    "FOUND: sub.u32 block, block, value; ld.param.u64 address, [row+56];\n"                              \
    "  ld.param.u32 length, [row+64]; ld.param.u32 tag, [row+68]; ld.param.u32 task, [row+76];\n"        \
    "  shr.u32 step, task, 16; and.b32 task, task, 0xFFFF;\n"                                            \
    "  mov.u32 at, %tid.x; setp.eq.u32 leader, at, 0; mov.u32 value, %ntid.x;\n"                         \
    "  mad.lo.u32 at, block, value, at; mul.lo.u32 step, step, value;\n"                                 \
    "  ld.param.u32 value, [given+44]; mov.u64 counter, finished; mad.wide.u32 counter, value, 4, counter;\n" \
    "  ld.param.u32 value, [given+52]; setp.ne.and.u32 ordered, value, 0, leader;\n"

/* The tag is the word to write. Blocks start in order, so the checks that a fill waits for are already running. */
#define FILL                                                                                             \
    "  @!ordered bra MAY_FILL; ld.param.u32 expected, [given+48];\n"                                     \
    "WAIT: ld.volatile.global.u32 value, [counter]; sub.u32 value, value, expected;\n"                   \
    "  setp.lt.s32 flag, value, 0; @flag bra WAIT;\n"                                                    \
    "MAY_FILL: bar.sync 0; cvt.u32.u64 value, address; and.b32 value, value, 15;\n"                      \
    "  setp.eq.u32 flag, value, 0; and.b32 high, length, -16; selp.u32 high, high, 0, flag; shl.b32 low, at, 4;\n" \
    "WIDE: setp.ge.u32 flag, low, high; @flag bra NARROW;\n"                                             \
    "  cvt.u64.u32 wide, low; add.u64 row, address, wide; st.global.v4.u32 [row], {tag, tag, tag, tag};\n" \
    "  mad.lo.u32 low, step, 16, low; bra WIDE;\n"                                                       \
    "NARROW: add.u32 at, at, high;\n"                                                                    \
    "BYTE: setp.ge.u32 flag, at, length; @flag ret;\n"                                                   \
    "  cvt.u64.u32 wide, at; add.u64 row, address, wide; st.global.u8 [row], tag; add.u32 at, at, step; bra BYTE;\n"

/* Sets `flag` in the whole block if the host has withdrawn a range that is only to be checked while alive. */
#define WITHDRAWN                                                                                        \
    "  and.b32 value, tag, 1; setp.ne.and.u32 flag, value, 0, leader; @flag ld.volatile.u32 value, [alive+524352];\n" \
    "  shr.u32 expected, tag, 3; setp.ne.and.u32 flag, value, expected, flag; bar.red.or.pred flag, 0, flag;\n"

/* Compares the range with the pattern or with a copy, and goes on only if a byte differs. */
#define COMPARE                                                                                          \
    "  ld.param.u64 board, [given]; ld.param.u64 copy, [given+32]; setp.ne.u64 copied, copy, 0;\n"       \
    "  bfe.u32 value, tag, 4, 18; mad.wide.u32 alive, value, 4, board; mov.u32 low, -1; mov.u32 high, 0;\n" \
    "  @leader st.shared.u32 [lowest], low; @leader st.shared.u32 [highest], high;\n" WITHDRAWN          \
    "  @flag bra COMPARED; mov.u32 expected, 0xA5;\n"                                                    \
    "NEXT: setp.ge.u32 flag, at, length; @flag bra COMPARED;\n"                                          \
    "  cvt.u64.u32 wide, at; add.u64 row, address, wide; ld.global.cg.u8 value, [row];\n"                \
    "  add.u64 row, copy, wide; @copied ld.global.cg.u8 expected, [row];\n"                              \
    "  setp.ne.u32 flag, value, expected; @flag min.u32 low, low, at; @flag mov.u32 high, at;\n"         \
    "  add.u32 at, at, step; bra NEXT;\n"                                                                \
    "COMPARED: setp.ne.u32 flag, low, -1; bar.red.or.pred flag, 0, flag;\n"                              \
    "  setp.eq.and.u32 ordered, task, 2, ordered; @ordered red.global.add.u32 [counter], 1; @!flag ret;\n"

#define REPORT                                                                                           \
    "  red.shared.min.u32 [lowest], low; red.shared.max.u32 [highest], high;\n" WITHDRAWN                \
    "  @flag ret; @!leader ret; ld.volatile.u32 at, [board]; setp.ge.u32 flag, at, 8192; @flag ret;\n"   \
    "  atom.add.u32 at, [board], 1; setp.ge.u32 flag, at, 8192; @flag ret; mad.wide.u32 row, at, 64, board;\n" \
    "  ld.param.u64 wide, [given+16]; setp.eq.u32 flag, task, 2; @flag ld.param.u64 wide, [given+8];\n"  \
    "  st.u64 [row+64], wide; ld.param.u64 wide, [given+24]; st.u64 [row+72], wide;\n"                   \
    "  ld.volatile.u64 wide, [board+8]; st.u64 [row+80], wide;\n"                                        \
    "  st.u64 [row+88], address; st.u32 [row+96], length; st.u32 [row+100], tag;\n"                      \
    "  ld.shared.u32 low, [lowest]; ld.shared.u32 high, [highest];\n"                                    \
    "  st.u32 [row+104], low; st.u32 [row+108], high; st.u32 [row+112], task;\n"                         \
    "  membar.sys; st.volatile.u32 [row+116], 1; membar.sys; ret;\n"

#define KERNEL(items, bytes, WAIT)                                                                       \
    ".visible .entry firstfault_guard_" #items "(.param .align 8 .b8 given[" #bytes "]) {\n"             \
    "  .shared .u32 lowest, highest; .reg .pred leader, flag, copied, ordered;\n"                        \
    "  .reg .b32 block, length, tag, task, at, step, low, high, value, expected;\n"                      \
    "  .reg .b64 orders, board, copy, address, alive, counter, row, wide;\n" FIND_ITEM WAIT              \
    "  setp.eq.u32 flag, task, 0; @flag bra FILL;\n" COMPARE REPORT "FILL:\n" FILL "}\n"

/* A launch costs more the more parameters it has, so the kernel comes in three sizes. */
#define MODULE(header, WAIT) \
    header ".address_size 64\n.global .u32 finished[4096];\n" KERNEL(24, 632, WAIT) KERNEL(64, 1592, WAIT) KERNEL(168, 4088, WAIT)
static const char plain_module[] = MODULE(".version 6.0\n.target sm_50\n", "");
/* From Hopper on, a kernel can be made ready while the one before it is ending. */
static const char early_module[] = MODULE(".version 7.8\n.target sm_90\n", "  griddepcontrol.wait;\n");
static const struct {
    uint32_t items;
    const char *name;
} sizes[] = {{24, "firstfault_guard_24"}, {64, "firstfault_guard_64"}, {MOST_ITEMS, "firstfault_guard_168"}};

bool load_kernels(struct context *context) {
    enum { MAJOR_VERSION = 75, HOPPER = 9 };
    int major = 0;
    handle module;
    driver()->cuDeviceGetAttribute(&major, MAJOR_VERSION, context->device);
    context->starts_early = major >= HOPPER;
    if (driver()->cuModuleLoadData(&module, context->starts_early ? early_module : plain_module)) return false;
    for (size_t i = 0; i < COUNT(sizes); i++)
        if (driver()->cuModuleGetFunction(&context->kernels[i], module, sizes[i].name)) return false;
    return true;
}

int launch_guard_kernel(struct context *context) {
    enum { STARTS_EARLY = 6 }; /* programmatic dependent launch */
    static const struct launch_attribute early = {STARTS_EARLY, 0, {1}};
    struct batch *batch = &context->batch;
    size_t size = 0;
    while (sizes[size].items < batch->params.count) size++;
    void *given = &batch->params;
    if (!context->starts_early || is_capturing(batch->stream))
        return driver()->cuLaunchKernel(context->kernels[size], batch->blocks, 1, 1, THREADS, 1, 1, 0, batch->stream,
                                        &given, NULL);
    struct launch_config config = {{batch->blocks, 1, 1}, {THREADS, 1, 1}, 0, batch->stream, &early, 1};
    return driver()->cuLaunchKernelEx(&config, context->kernels[size], &given, NULL);
}

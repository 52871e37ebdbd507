/* The guard as a check, and the driver functions that behave differently under --guard. */

#include "record/capture.h"
#include "cuda/checks/guard/state.h"

/* PyTorch counts the devices before it allocates. */
static uint64_t on_start(struct call *call) {
    guard_pytorch();
    return FORWARD(0);
}

static uint64_t on_unguarded_map(struct call *call) {
    report_unwatched("overruns of memory that the program maps itself, apart from PyTorch's tensors");
    return call_wrapped(call);
}

static const struct {
    const char *name;
    handler *handler;
} hooks[] = {
    {"cuMemAlloc", on_guarded_allocate},
    {"cuMemAllocPitch", on_guarded_pitched},
    {"cuMemAllocAsync", on_guarded_allocate_async},
    {"cuMemAllocFromPoolAsync", on_guarded_allocate_async},
    {"cuMemAllocManaged", on_managed_allocate},
    {"cuMemMap", on_unguarded_map},
    {"cuMemPoolCreate", on_create_pool},
    {"cuMemFree", on_guarded_free},
    {"cuMemFreeAsync", on_guarded_free_async},
    {"cuMemGetAddressRange", on_address_range},
    {"cuPointerGetAttribute", on_pointer_attribute},
    {"cuPointerGetAttributes", on_pointer_attributes},
    {"cuIpcGetMemHandle", on_export},
    {"cuIpcOpenMemHandle", on_import},
    {"cuIpcCloseMemHandle", on_close_import},
    {"cuGraphGetNodes", on_list_nodes},
    {"cuGraphKernelNodeGetParams", on_node_call},
    {"cuGraphKernelNodeSetParams", on_node_call},
    {"cuGraphNodeSetParams", on_node_call},
    {"cuGraphExecKernelNodeSetParams", on_executable_node_call},
    {"cuGraphExecNodeSetParams", on_executable_node_call},
    {"cuGraphNodeSetEnabled", on_executable_node_call},
};

static handler *handler_for(const char *name) {
    bool starts = !strcmp(name, "cuDeviceGetCount") || !strcmp(name, "cuDevicePrimaryCtxRetain");
    if (starts) return on_start;
    if (!guard_enabled()) return NULL;
    for (size_t i = 0; i < COUNT(hooks); i++)
        if (!strcmp(hooks[i].name, name)) return hooks[i].handler;
    return copy_hook(name);
}

static void choose(struct binding *binding) {
    handler *wrapper = handler_for(binding->name);
    if (wrapper) wrap(binding, wrapper);
}

/* Launches send the batch themselves. */
static void flush_before_call(const struct call *call) {
    if (call->binding->variant & MAY_QUEUE_OR_WAIT) flush_guards();
}

/* A capture pads nothing, but needs each tensor's own bounds. */
static bool enabled(void) { return guard_enabled() || capture_enabled(); }

const struct check guard_check = {
    .enabled = enabled,
    .choose = choose,
    .around_launch = guard_launch,
    .before_own_launch = flush_guards, /* or a waiting fill would poison its results */
    .before_call = flush_before_call,
    .on_unmap = guard_unmapped,
    .before_context_end = guard_context_ending,
    .after_context_end = guard_context_ended,
    .owns_node = is_guard_node,
    .collect = collect_overruns,
};

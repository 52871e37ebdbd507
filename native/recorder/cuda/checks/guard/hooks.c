/* The driver functions that behave differently under --guard. */
#include <string.h>

#include "record/capture.h"
#include "cuda/checks/guard/state.h"
#include "base/settings.h"

/* PyTorch counts the devices before it allocates. */
static uint64_t on_start(struct call *call) {
    guard_pytorch();
    return FORWARD(0);
}

static uint64_t on_unguarded_map(struct call *call) {
    report_unwatched("overruns of memory that the program maps itself, apart from PyTorch's tensors");
    return on_map(call);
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

/* Questions and settings, which neither queue work nor wait for it; and launches, which send the batch themselves. */
static bool leaves_batch_waiting(const char *name) {
    static const char *const parts[] = {"Get", "IsCapturing", "Occupancy", "SetAttribute", "TensorMap", "EventQuery",
                                        "CaptureMode", "LaunchKernel", "LaunchCooperativeKernel"};
    for (size_t i = 0; i < COUNT(parts); i++)
        if (strstr(name, parts[i])) return true;
    return false;
}

static handler *handler_for(const char *name) {
    bool starts = !strcmp(name, "cuDeviceGetCount") || !strcmp(name, "cuDevicePrimaryCtxRetain");
    if (starts && (guard_enabled() || capture_mode)) return on_start;
    if (!guard_enabled()) return NULL;
    for (size_t i = 0; i < COUNT(hooks); i++)
        if (!strcmp(hooks[i].name, name)) return hooks[i].handler;
    return copy_hook(name);
}

bool choose_guarded(struct binding *binding) {
    if (guard_enabled() && !leaves_batch_waiting(binding->name)) binding->variant |= SETTLES_GUARDS;
    return (binding->handler = handler_for(binding->name));
}

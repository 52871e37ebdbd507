/* Which driver functions are wrapped while capturing or tracing. */

#include "record/trace.h"
#include "cuda/checks/capture/capture.h"

static uint64_t around_texture(struct call *call) {
    program_has_textures = true;
    return call_wrapped(call);
}

static uint64_t around_surface(struct call *call) {
    program_has_surfaces = true;
    return call_wrapped(call);
}

/* The first row whose name starts a function's name applies, so longer names come first. */
static const struct {
    const char *start;
    handler *wrapper;
} wrappers[] = {
    {"cuLaunchKernelEx", around_configured_launch},
    {"cuLaunchKernel", around_launch},
    {"cuLaunchCooperativeKernelMulti", NULL},
    {"cuLaunchCooperativeKernel", around_cooperative_launch},
    {"cuModuleLoadData", around_load},
    {"cuModuleLoadFatBinary", around_load},
    {"cuModuleLoad", around_load_file},
    {"cuLibraryLoadData", around_load},
    {"cuLibraryLoadFromFile", around_load_file},
    {"cuModuleGetFunctionCount", NULL},
    {"cuModuleGetFunction", around_get_function},
    {"cuLibraryGetKernelCount", NULL},
    {"cuLibraryGetKernel", around_get_function},
    {"cuLibraryGetModule", around_derive},
    {"cuKernelGetFunction", around_derive},
    {"cuModuleUnload", around_unload},
    {"cuLibraryUnload", around_unload},
    {"cuTexObjectCreate", around_texture},
    {"cuSurfObjectCreate", around_surface},
    {"cuGraphInstantiate", around_instantiate},
    {"cuGraphExecUpdate", around_graph_update},
    {"cuGraphExecKernelNodeSetParams", around_node_update},
    {"cuGraphExecDestroy", around_graph_destroy},
    {"cuGraphExecGet", NULL},
    {"cuGraphExec", around_other_update},
    {"cuGraphNodeSetEnabled", around_other_update},
    {"cuGraphLaunch", around_graph_launch},
    {"cuMemcpyHtoD", around_copy},
    {"cuMemcpyDtoD", around_copy},
    {"cuMemcpyAsync", around_copy},
    {"cuMemcpyPeer", around_peer_copy},
    {"cuMemcpy2D", around_copy_2d},
    {"cuMemcpy3DBatch", NULL},
    {"cuMemcpy3D", around_copy_3d},
    {"cuMemcpyA", NULL},
    {"cuMemcpyB", NULL},
    {"cuMemcpyD", NULL},
    {"cuMemcpyH", NULL},
    {"cuMemcpyW", NULL},
    {"cuMemcpy", around_copy},
    {"cuMemsetD2D", around_fill_2d},
    {"cuMemsetD", around_fill},
};

static handler *wrapper_of(const struct binding *binding) {
    size_t row = 0;
    while (row < COUNT(wrappers) && strncmp(binding->name, wrappers[row].start, strlen(wrappers[row].start))) row++;
    return binding->handler && row < COUNT(wrappers) ? wrappers[row].wrapper : NULL;
}

static void choose(struct binding *binding) {
    if (wrapper_of(binding)) wrap(binding, wrapper_of(binding));
}

/* A trace needs only to know each kernel's module, for its variables, and whether there are textures. */
static void choose_for_trace(struct binding *binding) {
    handler *const wanted[] = {around_load,   around_load_file, around_get_function, around_derive,
                               around_unload, around_texture,   around_surface};
    for (size_t i = 0; i < COUNT(wanted); i++)
        if (wrapper_of(binding) == wanted[i]) wrap(binding, wanted[i]);
}

/* A capture holds `capture_mutex` across its launch, and waits for it, which a trace must not. */
static bool traces(void) { return trace_enabled() && !capture_enabled(); }

const struct check capture_check = {.enabled = capture_enabled, .choose = choose, .before_abort = capture_aborting};
const struct check trace_check = {
    .enabled = traces, .choose = choose_for_trace, .around_launch = trace_launch, .after_context_end = forget_staging};

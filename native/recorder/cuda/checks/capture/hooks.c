/* Which driver functions are wrapped while capturing. */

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

static void choose(struct binding *binding) {
    size_t row = 0;
    while (row < COUNT(wrappers) && strncmp(binding->name, wrappers[row].start, strlen(wrappers[row].start))) row++;
    if (binding->handler && row < COUNT(wrappers) && wrappers[row].wrapper) wrap(binding, wrappers[row].wrapper);
}

const struct check capture_check = {.enabled = capture_enabled, .choose = choose, .before_abort = capture_aborting};

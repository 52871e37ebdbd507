/* Which driver functions are wrapped while capturing. */
#include <dlfcn.h>
#include <string.h>

#include "cuda/checks/capture/capture.h"

enum { SLOT_SHIFT = 16 }; /* a binding's variant holds its place in `usual_handlers` above this bit */

_Atomic bool program_has_textures, program_has_surfaces;

static uint64_t around_texture(struct call *call) {
    program_has_textures = true;
    return as_usual(call);
}

static uint64_t around_surface(struct call *call) {
    program_has_surfaces = true;
    return as_usual(call);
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

/* One row stands for several functions, whose usual handlers may differ. */
static handler *usual_handlers[64];

void capture_choose(struct binding *binding) {
    if (!capture_mode || !binding->handler) return;
    size_t row = 0, slot = 0;
    while (row < COUNT(wrappers) && strncmp(binding->name, wrappers[row].start, strlen(wrappers[row].start))) row++;
    if (row == COUNT(wrappers) || !wrappers[row].wrapper) return;
    recorder_lock();
    while (slot < COUNT(usual_handlers) && usual_handlers[slot] && usual_handlers[slot] != binding->handler) slot++;
    if (slot < COUNT(usual_handlers)) {
        usual_handlers[slot] = binding->handler;
        binding->variant |= slot << SLOT_SHIFT;
        binding->handler = wrappers[row].wrapper;
    }
    recorder_unlock();
}

int as_usual(struct call *call) { return usual_handlers[call->binding->variant >> SLOT_SHIFT](call); }

static struct capture_driver functions;
static struct binding our_launch = {.handler = on_configured_launch, .name = "cuLaunchKernelEx"};

static int not_supported(void) { return 801; }

static void resolve_all(void) {
    void *library = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD), *found;
#define RESOLVE(name, ...) functions.name = library && (found = lookup_in(library, #name)) ? found : (void *)not_supported;
    CAPTURE_FUNCTIONS(RESOLVE)
    dlerror();
    our_launch.real = (void *)driver()->cuLaunchKernelEx;
    capture_choose(&our_launch);
}

const struct capture_driver *more_driver(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, resolve_all);
    return &functions;
}

int launch_as_program(const struct launch_config *config, const struct kernel_node *node) {
    more_driver();
    handle function = node->function ? node->function : node->kernel;
    struct call call = {&our_launch, {(uintptr_t)config, (uintptr_t)function, (uintptr_t)node->parameters, (uintptr_t)node->extra}};
    return our_launch.handler(&call);
}

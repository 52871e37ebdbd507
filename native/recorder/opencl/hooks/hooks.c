/* The list of checks, and which handler each OpenCL function gets.
 *
 * We stand in front of the loader, and not behind it as a layer: some loaders silently ignore layers. */
#include "opencl/hooks/hooks.h"

#include <dlfcn.h>

/* A launch passes through these in order. An inspection waits for the guard's work too, so it goes outside it. */
LIST_CHECKS(&ocl_hang_check, &ocl_inspect_check, &ocl_pending_check, &ocl_crash_check, &ocl_trace_check,
            &ocl_guard_check, &ocl_races_check)

static uint64_t ocl_on_other_call(struct call *call) { return FORWARD(0).returned; }

/* Programs ask each platform for each type of device, so the reader needs to know whether any was found. */
static uint64_t ocl_on_find_devices(struct call *call) {
    struct ocl_result answer = FORWARD(0);
    if (!answer.result && !strcmp(call->binding->name, "clGetDeviceIDs") && ARG(uint32_t, 2) && ARG(handle *, 3))
        ocl_device(*ARG(handle *, 3));
    return answer.returned;
}

/* Each function, its handler, and which argument receives its result: 0 if the result is returned. */
#define HOOKS(each)                                                       \
    each(clCreateContext, ocl_on_other_call, 5)                           \
    each(clCreateCommandQueue, ocl_on_other_call, 3)                      \
    each(clCreateCommandQueueWithProperties, ocl_on_other_call, 3)        \
    each(clReleaseCommandQueue, ocl_on_release_queue, 0)                  \
    each(clReleaseContext, ocl_on_release_context, 0)                     \
    each(clCreateProgramWithBinary, ocl_on_other_call, 6)                 \
    each(clBuildProgram, ocl_on_build, 0)                                 \
    each(clCompileProgram, ocl_on_build, 0)                               \
    each(clLinkProgram, ocl_on_link, 8)                                   \
    each(clGetProgramBuildInfo, ocl_on_build_info, 0)                     \
    each(clCreateKernel, ocl_on_create_kernel, 2)                         \
    each(clCreateKernelsInProgram, ocl_on_create_kernels, 0)              \
    each(clCloneKernel, ocl_on_clone_kernel, 1)                           \
    each(clRetainKernel, ocl_on_retain_kernel, 0)                         \
    each(clReleaseKernel, ocl_on_release_kernel, 0)                       \
    each(clSetKernelArg, ocl_on_set_argument, 0)                          \
    each(clSetKernelArgSVMPointer, ocl_on_set_shared_argument, 0)         \
    each(clCreateBuffer, ocl_on_create_buffer, 4)                         \
    each(clCreateBufferWithProperties, ocl_on_create_buffer_with_properties, 5) \
    each(clCreateSubBuffer, ocl_on_create_sub_buffer, 4)                  \
    each(clCreateImage, ocl_on_create_other, 5)                           \
    each(clCreateImageWithProperties, ocl_on_create_other, 6)             \
    each(clCreateImage2D, ocl_on_create_other, 7)                         \
    each(clCreateImage3D, ocl_on_create_other, 9)                         \
    each(clCreatePipe, ocl_on_create_other, 5)                            \
    each(clCreateFromGLBuffer, ocl_on_create_other, 3)                    \
    each(clGetMemObjectInfo, NULL, 0)                       \
    each(clEnqueueReadBuffer, ocl_on_read, 0)                             \
    each(clEnqueueReadBufferRect, ocl_on_read, 0)                         \
    each(clEnqueueReadImage, ocl_on_read, 0)                              \
    each(clEnqueueWriteBuffer, ocl_on_write, 0)                           \
    each(clEnqueueWriteBufferRect, ocl_on_write, 0)                       \
    each(clEnqueueFillBuffer, ocl_on_fill, 0)                             \
    each(clEnqueueCopyBuffer, ocl_on_copy, 0)                             \
    each(clEnqueueCopyImageToBuffer, ocl_on_copy, 0)                      \
    each(clEnqueueCopyBufferRect, ocl_on_copy_rectangle, 0)               \
    each(clEnqueueMapBuffer, ocl_on_map, 9)                               \
    each(clEnqueueUnmapMemObject, ocl_on_other_call, 0)                        \
    each(clEnqueueNDRangeKernel, ocl_on_launch, 0)                        \
    each(clEnqueueTask, ocl_on_task, 0)                                   \
    each(clEnqueueWriteImage, NULL, 0) \
    each(clEnqueueMapImage, NULL, 0) \
    each(clEnqueueCopyImage, NULL, 0) \
    each(clEnqueueFillImage, NULL, 0) \
    each(clEnqueueCopyBufferToImage, NULL, 0) \
    each(clEnqueueMigrateMemObjects, NULL, 0) \
    each(clEnqueueNativeKernel, NULL, 0) \
    each(clEnqueueMarkerWithWaitList, NULL, 0) \
    each(clEnqueueBarrierWithWaitList, NULL, 0) \
    each(clEnqueueMarker, NULL, 0) \
    each(clEnqueueBarrier, NULL, 0) \
    each(clEnqueueWaitForEvents, NULL, 0) \
    each(clEnqueueSVMMemcpy, NULL, 0) \
    each(clEnqueueSVMMemFill, NULL, 0) \
    each(clEnqueueSVMMap, NULL, 0) \
    each(clEnqueueSVMUnmap, NULL, 0) \
    each(clEnqueueAcquireGLObjects, NULL, 0) \
    each(clEnqueueReleaseGLObjects, NULL, 0) \
    each(clGetEventInfo, NULL, 0) \
    each(clGetEventProfilingInfo, NULL, 0) \
    each(clSetEventCallback, NULL, 0) \
    each(clFinish, ocl_on_wait, 0)                                        \
    each(clWaitForEvents, ocl_on_wait, 0)                                 \
    each(clCreateUserEvent, ocl_on_create_user_event, 1)                  \
    each(clSetUserEventStatus, ocl_on_set_user_event, 0)

/* These reach a driver through the loader's own list of platforms, and a process can hold two loaders. */
#define LOADER_HOOKS(each)                         \
    each(clGetPlatformIDs, ocl_on_find_devices, 0) \
    each(clGetDeviceIDs, ocl_on_find_devices, 0)

#define ENTRY(name, handler, result_at) {#name, handler, result_at},
static const struct hook {
    const char *name;
    handler *handler;
    uint32_t result_at;
} hooks[] = {HOOKS(ENTRY) LOADER_HOOKS(ENTRY)};

static uint64_t on_any_call(struct call *call) {
    ocl_is_program_thread = true;
    return ocl_load() ? call_wrapped(call) : forward(call);
}

static void choose(struct binding *binding) {
    enable_checks();
    for (const struct hook *hook = hooks; hook < hooks + COUNT(hooks); hook++) {
        if (strcmp(hook->name, binding->name)) continue;
        binding->handler = hook->handler, binding->variant = hook->result_at;
        EACH_CHECK(choose) check->choose(binding);
        wrap(binding, on_any_call);
    }
}

static const struct interface opencl = {"cl", .choose = choose};
INTERFACE(opencl);

#define PLAIN(name, handler, result_at) EXPORTED(opencl, name)
HOOKS(PLAIN)

/* The definition that the calling object is linked to, which for a wheel is its own renamed loader. */
static void *linked_to(const void *caller, const char *name) {
    void *real = lookup_in(RTLD_NEXT, name);
    void *library = real ? NULL : dlopen(object_holding(caller), RTLD_LAZY | RTLD_NOLOAD);
    if (library) real = lookup_in(library, name), dlclose(library);
    dlerror();
    return real && !is_in_recorder(real) ? real : find_real(name);
}

/* Outside a run too: `diagnose` preloads us into its trials for this. */
static uint64_t mended(const struct call *call, uint64_t result) {
    if (!run_folder() && !(int)result && !strcmp(call->binding->name, "clGetDeviceIDs") && ARG(uint32_t, 2) &&
        ARG(handle *, 3))
        firstfault_mend_pocl(*ARG(handle *, 3));
    return result;
}

#define BY_CALLER(function, handler, result_at)                                                          \
    EXPORT uint64_t function(WORDS(WORD_PARAMETER)) {                                                    \
        struct binding binding = {.real = linked_to(__builtin_return_address(0), #function), .name = #function}; \
        if (!binding.real) return (uint64_t)CL_PLATFORM_NOT_FOUND;                                       \
        choose(&binding);                                                                                \
        struct call call = {.words = {WORDS(WORD_NAME)}};                                                \
        return mended(&call, call_exported(&opencl, #function, &binding, &call));                        \
    }
LOADER_HOOKS(BY_CALLER)

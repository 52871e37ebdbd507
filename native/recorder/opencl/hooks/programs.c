/* Building and linking programs. We add the option that keeps the parameters' names. */

#include "opencl/hooks/hooks.h"
#include "opencl/state/programs.h"

static const char NAMES_OPTION[] = " -cl-kernel-arg-info";

static void find_devices(struct ocl_build *build, uint32_t count, const handle *chosen) {
    if (count && chosen) memcpy(build->devices, chosen, (count < MOST_DEVICES ? count : MOST_DEVICES) * sizeof(handle));
    else if (build->program)
        cl.GetProgramInfo(build->program, CL_PROGRAM_DEVICES, MOST_DEVICES * sizeof(handle), build->devices, NULL);
}

static bool all_know_names(const handle *devices) {
    for (; *devices; devices++) {
        char version[256] = "";
        if (!QUERY(cl.GetDeviceInfo, version, *devices, CL_DEVICE_VERSION) || strcmp(version, "OpenCL 1.2") < 0)
            return false;
    }
    return true;
}

/* Also clCompileProgram, whose first four arguments are the same. */
uint64_t ocl_on_build(struct call *call) {
    struct ocl_build build = {ARG(handle, 0), .options = ARG(const char *, 3) ?: ""};
    find_devices(&build, ARG(uint32_t, 1), ARG(const handle *, 2));
    for (const handle *device = build.devices; *device; device++) ocl_device(*device);
    size_t size = 0;
    char *source = build.program ? QUERY_ALL(cl.GetProgramInfo, size, build.program, CL_PROGRAM_SOURCE) : NULL,
         *options = NULL;
    if (source && *source) build.source = ocl_store_source(source);
    free(source);
    /* NVIDIA's driver cannot link objects that were compiled with the option. */
    bool is_whole = !strcmp(call->binding->name, "clBuildProgram");
    build.asked_for_names = is_whole && build.source && !strstr(build.options, NAMES_OPTION + 1) &&
                            all_know_names(build.devices) &&
                            asprintf(&options, "%s%s", build.options, NAMES_OPTION) > 0;
    if (build.asked_for_names) call->words[3] = (uintptr_t)options;
    int result = forward(call);
    if (build.asked_for_names) free(options);
    ocl_record_build(call, &build, result);
    return result;
}

uint64_t ocl_on_link(struct call *call) {
    struct ocl_result answer = ocl_try(call);
    struct ocl_build build = {(handle)answer.returned, .options = ARG(const char *, 3) ?: ""};
    find_devices(&build, ARG(uint32_t, 1), ARG(const handle *, 2));
    ocl_record_build(call, &build, answer.result);
    return answer.returned;
}

/* The program reads back the options that it gave. */
uint64_t ocl_on_build_info(struct call *call) {
    if (ARG(uint32_t, 2) != CL_PROGRAM_BUILD_OPTIONS) return forward(call);
    const char *given = ocl_options_as_given(ARG(handle, 0));
    size_t size = 0;
    char *options =
        given ? QUERY_ALL(cl.GetProgramBuildInfo, size, ARG(handle, 0), ARG(handle, 1), CL_PROGRAM_BUILD_OPTIONS)
              : NULL;
    bool is_ours = options && strstr(options, NAMES_OPTION + 1);
    free(options);
    return is_ours ? (uint64_t)ocl_answer_info(call, 3, given, strlen(given) + 1) : forward(call);
}

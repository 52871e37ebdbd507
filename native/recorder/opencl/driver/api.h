/* The part of OpenCL that the recorder uses, declared here so that it builds without OpenCL's headers. */
#pragma once

#include "base/recorder.h"

typedef void *handle;

/* clang-format off */
enum {
    CL_OUT_OF_RESOURCES = -5, CL_FAILED_EVENT_IN_WAIT_LIST = -14, CL_INVALID_VALUE = -30,
    CL_INVALID_COMMAND_QUEUE = -36, CL_PLATFORM_NOT_FOUND = -1001, CL_NV_ILLEGAL_ACCESS = -9999,

    CL_COMPLETE = 0, CL_RUNNING = 1, CL_SUBMITTED = 2, CL_QUEUED = 3,

    CL_PLATFORM_NAME = 0x0902,
    CL_DEVICE_TYPE = 0x1000, CL_DEVICE_MAX_WORK_GROUP_SIZE = 0x1004, CL_DEVICE_MAX_WORK_ITEM_SIZES = 0x1005,
    CL_DEVICE_MAX_MEM_ALLOC_SIZE = 0x1010, CL_DEVICE_MEM_BASE_ADDR_ALIGN = 0x1019, CL_DEVICE_GLOBAL_MEM_SIZE = 0x101F,
    CL_DEVICE_LOCAL_MEM_SIZE = 0x1023, CL_DEVICE_EXECUTION_CAPABILITIES = 0x1029, CL_DEVICE_NAME = 0x102B,
    CL_DRIVER_VERSION = 0x102D, CL_DEVICE_VERSION = 0x102F, CL_DEVICE_PLATFORM = 0x1031,
    CL_DEVICE_KERNEL_EXEC_TIMEOUT_NV = 0x4005,
    CL_DEVICE_TYPE_DEFAULT = 1, CL_DEVICE_TYPE_CPU = 2, CL_EXEC_NATIVE_KERNEL = 2,
    CL_CONTEXT_DEVICES = 0x1081,
    CL_QUEUE_DEVICE = 0x1091, CL_QUEUE_PROPERTIES = 0x1093, CL_QUEUE_OUT_OF_ORDER = 1,
    CL_MEM_FLAGS = 0x1101, CL_MEM_SIZE = 0x1102, CL_MEM_HOST_PTR = 0x1103, CL_MEM_ASSOCIATED_MEMOBJECT = 0x1107,
    CL_MEM_OFFSET = 0x1108,
    CL_MEM_READ_WRITE = 1, CL_MEM_WRITE_ONLY = 2, CL_MEM_READ_ONLY = 4, CL_MEM_USE_HOST_PTR = 8,
    CL_MEM_ALLOC_HOST_PTR = 16, CL_MEM_COPY_HOST_PTR = 32, CL_MEM_HOST_WRITE_ONLY = 128, CL_MEM_HOST_READ_ONLY = 256,
    CL_MEM_HOST_NO_ACCESS = 512,
    CL_BUFFER_CREATE_TYPE_REGION = 0x1220, CL_MAP_READ = 1,
    CL_PROGRAM_DEVICES = 0x1163, CL_PROGRAM_SOURCE = 0x1164, CL_PROGRAM_BINARY_SIZES = 0x1165,
    CL_PROGRAM_BINARIES = 0x1166, CL_PROGRAM_BUILD_OPTIONS = 0x1182, CL_PROGRAM_BUILD_LOG = 0x1183,
    CL_KERNEL_FUNCTION_NAME = 0x1190, CL_KERNEL_NUM_ARGS = 0x1191, CL_KERNEL_PROGRAM = 0x1194,
    CL_KERNEL_ARG_ADDRESS_QUALIFIER = 0x1196, CL_KERNEL_ARG_TYPE_NAME = 0x1198, CL_KERNEL_ARG_TYPE_QUALIFIER = 0x1199,
    CL_KERNEL_ARG_NAME = 0x119A, CL_KERNEL_ARG_TYPE_CONST = 1,
    CL_ADDRESS_GLOBAL = 0x119B, CL_ADDRESS_LOCAL = 0x119C, CL_ADDRESS_CONSTANT = 0x119D, CL_ADDRESS_PRIVATE = 0x119E,
    CL_KERNEL_WORK_GROUP_SIZE = 0x11B0, CL_KERNEL_COMPILE_WORK_GROUP_SIZE = 0x11B1, CL_KERNEL_LOCAL_MEM_SIZE = 0x11B2,
    CL_EVENT_COMMAND_EXECUTION_STATUS = 0x11D3,
};
/* clang-format on */

enum {
    DEVICE_ACCESS = CL_MEM_READ_WRITE | CL_MEM_WRITE_ONLY | CL_MEM_READ_ONLY,
    HOST_ACCESS = CL_MEM_HOST_WRITE_ONLY | CL_MEM_HOST_READ_ONLY | CL_MEM_HOST_NO_ACCESS,
    HOST_POINTER_USE = CL_MEM_USE_HOST_PTR | CL_MEM_ALLOC_HOST_PTR | CL_MEM_COPY_HOST_PTR,
};

#define INFO uint32_t, size_t, void *, size_t *
#define EVENTS uint32_t, const handle *, handle *
#define OPENCL_FUNCTIONS(each)                                                                                 \
    each(int, GetPlatformInfo, handle, INFO)                                                                   \
    each(int, GetDeviceInfo, handle, INFO)                                                                     \
    each(int, GetContextInfo, handle, INFO)                                                                    \
    each(int, GetCommandQueueInfo, handle, INFO)                                                               \
    each(int, GetMemObjectInfo, handle, INFO)                                                                  \
    each(int, GetProgramInfo, handle, INFO)                                                                    \
    each(int, GetKernelInfo, handle, INFO)                                                                     \
    each(int, GetEventInfo, handle, INFO)                                                                      \
    each(int, GetProgramBuildInfo, handle, handle, INFO)                                                       \
    each(int, GetKernelWorkGroupInfo, handle, handle, INFO)                                                    \
    each(int, GetKernelArgInfo, handle, uint32_t, INFO)                                                        \
    each(handle, CreateCommandQueue, handle, handle, uint64_t, int *)                                          \
    each(handle, CreateBuffer, handle, uint64_t, size_t, void *, int *)                                        \
    each(handle, CreateSubBuffer, handle, uint64_t, uint32_t, const void *, int *)                             \
    each(handle, CreateProgramWithSource, handle, uint32_t, const char **, const size_t *, int *)              \
    each(handle, CreateKernel, handle, const char *, int *)                                                    \
    each(int, BuildProgram, handle, uint32_t, const handle *, const char *, void *, void *)                    \
    each(int, SetKernelArg, handle, uint32_t, size_t, const void *)                                            \
    each(int, SetMemObjectDestructorCallback, handle, void (*)(handle, void *), void *)                        \
    each(int, EnqueueNDRangeKernel, handle, handle, uint32_t, const size_t *, const size_t *, const size_t *, EVENTS) \
    each(int, EnqueueNativeKernel, handle, void (*)(void *), void *, size_t, uint32_t, void *, void *, EVENTS) \
    each(int, EnqueueReadBuffer, handle, handle, uint32_t, size_t, size_t, void *, EVENTS)                     \
    each(int, EnqueueWriteBuffer, handle, handle, uint32_t, size_t, size_t, const void *, EVENTS)              \
    each(int, EnqueueCopyBuffer, handle, handle, handle, size_t, size_t, size_t, EVENTS)                       \
    each(int, EnqueueFillBuffer, handle, handle, const void *, size_t, size_t, size_t, EVENTS)                 \
    each(int, WaitForEvents, uint32_t, const handle *)                                                         \
    each(handle, CreateUserEvent, handle, int *) \
    each(int, SetUserEventStatus, handle, int) \
    each(int, Finish, handle)                                                                                  \
    each(int, RetainEvent, handle)                                                                             \
    each(int, RetainMemObject, handle)                                                                         \
    each(int, ReleaseEvent, handle)                                                                            \
    each(int, ReleaseMemObject, handle)                                                                        \
    each(int, ReleaseKernel, handle)                                                                           \
    each(int, ReleaseProgram, handle)                                                                          \
    each(int, ReleaseCommandQueue, handle)

#define OPENCL_FIELD(result, name, ...) result (*name)(__VA_ARGS__);
/* The loader's own functions, which bypass our hooks. */
extern struct opencl_functions {
    OPENCL_FUNCTIONS(OPENCL_FIELD)
} cl;

/* Fills in `cl`. False if the loader is older than OpenCL 1.2. */
bool ocl_load(void);

/* Fills a range that starts at a multiple of 4 with a repeated word. True if the driver took it. */
bool ocl_enqueue_fill(handle queue, handle memory, size_t offset, size_t size, uint32_t word);

/* pocl.c: works around a PoCL 3.0 bug. True if the device needed it. */
EXPORT bool firstfault_mend_pocl(handle device);

/* For a fixed-size answer: QUERY(cl.GetDeviceInfo, size, device, CL_DEVICE_LOCAL_MEM_SIZE). True if it was given. */
#define QUERY(function, variable, ...) (function(__VA_ARGS__, sizeof(variable), &(variable), NULL) == 0)

/* For an answer of any size, which the caller frees. It is followed by a zero byte. NULL if there is none. */
#define QUERY_ALL(function, size, ...)                                                         \
    ({                                                                                       \
        void *answer = function(__VA_ARGS__, 0, NULL, &(size)) ? NULL : calloc(1, size + 1); \
        if (answer && size && function(__VA_ARGS__, size, answer, NULL)) free(answer), answer = NULL; \
        answer;                                                                              \
    })

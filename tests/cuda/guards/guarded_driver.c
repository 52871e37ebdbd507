/* A stand-in for libcuda.so.1 that does on the host what the guards' kernel does on a GPU, and for PyTorch's allocator.
 * The program's kernels take (pointer, int) and store a float at that index; "through" first follows the pointer. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "cuda/checks/guard/state.h"

static char arena[64 << 20] __attribute__((aligned(4096)));
static struct { char *start; size_t size; } blocks[4096];
static size_t used, block_count;
int own_launches;

int cuInit(unsigned flags) { return 0; }
int cuDeviceGetCount(int *count) { return *count = 1, 0; }
int cuDriverGetVersion(int *version) { return *version = 13000, 0; }
int cuCtxGetCurrent(void **context) { return *context = arena, 0; }
int cuCtxGetDevice(int *device) { return *device = 0; }
int cuCtxSynchronize(void) { return 0; }
int cuStreamCreate(void **stream, unsigned flags) { return *stream = malloc(8), 0; }
int cuStreamSynchronize(void *stream) { return 0; }
int cuEventCreate(void **event, unsigned flags) { return *event = arena, 0; }
int cuEventRecord(void *event, void *stream) { return 0; }
int cuMemHostRegister_v2(void *host, size_t size, unsigned flags) { return 0; }
int cuMemHostGetDevicePointer_v2(void **device, void *host, unsigned flags) { return *device = host, 0; }
int cuMemAlloc_v2(char **at, size_t size) {
    if (size > sizeof arena - used) return 2;
    *at = blocks[block_count].start = arena + used;
    blocks[block_count++].size = size;
    return used += (size + 511) / 512 * 512, 0;
}
int cuMemAllocAsync(char **at, size_t size, void *stream) { return cuMemAlloc_v2(at, size); }
int cuMemAllocManaged(char **at, size_t size, unsigned flags) { return cuMemAlloc_v2(at, size); }
int cuMemGetAddressRange_v2(char **start, size_t *size, char *inside) {
    for (size_t i = 0; i < block_count; i++)
        if ((size_t)(inside - blocks[i].start) < blocks[i].size) return *start = blocks[i].start, *size = blocks[i].size, 0;
    return 1;
}
int cuMemFree_v2(char *at) {
    char *start;
    size_t size;
    return cuMemGetAddressRange_v2(&start, &size, at) || start != at;
}
int cuMemFreeAsync(char *at, void *stream) { return cuMemFree_v2(at); }
int cuMemcpyHtoD_v2(void *to, void *from, size_t size) { return memcpy(to, from, size), 0; }
int cuMemcpyDtoH_v2(void *to, void *from, size_t size) { return memcpy(to, from, size), 0; }
int cuMemcpyDtoHAsync_v2(void *to, void *from, size_t size, void *stream) { return memcpy(to, from, size), 0; }
int cuMemcpyDtoDAsync_v2(void *to, void *from, size_t size, void *stream) { return memcpy(to, from, size), 0; }

int cuModuleLoadData(void **module, const char *ptx) { return getenv("FAKE_NO_JIT") && strstr(ptx, ".entry") ? 221 : (*module = arena, 0); }
int cuModuleGetFunction(char **function, void *module, const char *name) { return *function = strdup(name), 0; }
int cuFuncGetName(const char **name, const char *function) { return *name = function, 0; }
int cuFuncGetParamInfo(void *function, size_t index, size_t *offset, size_t *size) {
    return index > 1 ? 1 : (*offset = index * 8, *size = index ? 4 : 8, 0);
}

static void check(const struct guard_params *params, const struct item *item) {
    struct mapped_memory *mapped = (struct mapped_memory *)params->mapped;
    const uint8_t *bytes = (uint8_t *)item->range.address, *copy = (uint8_t *)params->copy;
    struct report report = {item->task == AFTER ? params->after : params->before, params->stream, 0, item->range, UINT32_MAX, 0, item->task, 1};
    for (uint32_t at = 0; at < item->range.length; at++)
        if (bytes[at] != (copy ? copy[at] : PATTERN)) report.first = at < report.first ? at : report.first, report.last = at;
    if (report.first != UINT32_MAX && mapped->count < MOST_REPORTS) mapped->reports[mapped->count++] = report;
}

/* The real items run at once, so here the fills go first unless they were told to wait. */
static void obey(const struct guard_params *params) {
    own_launches++;
    for (int filling = !params->ordered, pass = 0; pass < 2; pass++, filling = !filling)
        for (const struct item *item = params->items + params->count; item-- > params->items;) {
            if (filling && item->task == FILL) memset((void *)item->range.address, item->range.tag, item->range.length);
            if (!filling && item->task != FILL) check(params, item);
        }
}

int cuLaunchKernel(char *name, int gx, int gy, int gz, int bx, int by, int bz, int shared, void *stream, void **values, void **extra) {
    if (strstr(name, "firstfault_guard")) return obey(values[0]), 0;
    if (strstr(name, "firstfault_fence")) return 0;
    float *floats = strstr(name, "through") ? **(float ***)values[0] : *(float **)values[0];
    int at = *(int *)values[1];
    if (!strstr(name, "idle")) floats[at] = strstr(name, "twice") ? floats[at] * 2 : strstr(name, "invert") ? 1 / floats[at] : 3;
    return 0;
}

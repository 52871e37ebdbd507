/* A stand-in for libcuda.so.1 whose memory is real and whose kernels run, on the host, for capture and replay.
 * Every kernel takes (pointer, pointer, int). Like a GPU, it faults only outside the 2 MiB pages that are mapped. */
#define _GNU_SOURCE
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

typedef uint64_t word;
enum { PAGE = 2 << 20 };

static struct { word start, size; } mapped[256];
static int mappings, faulted, stride, device, busy;

static word map(word at, word size) {
    mapped[mappings].start = (word)mmap((void *)at, size, 3, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    mapped[mappings].size = size;
    return mapped[mappings++].start;
}

static void *checked(word address) {
    static word sink;
    for (int i = 0; i < mappings; i++)
        if (address - mapped[i].start < mapped[i].size) return (void *)address;
    faulted = 700;
    return sink = 0, &sink;
}
#define AT(type, base, index) (*(type *)checked((base) + (int64_t)(index) * sizeof(type)))

struct node {
    char *function;
    uint32_t grid[3], block[3], shared;
    void **parameters, **extra, *kernel, *context;
    void *addresses[3];
    word a, b, n;
};
struct graph { size_t count; struct node nodes[8]; };
static struct graph *capture;

static void execute(const char *name, word a, word b, int n) {
    static int flaky_launches;
    if (strstr(name, "set_stride")) stride = n;
    if (strstr(name, "strided")) AT(float, a, stride) = 1;
    if (strstr(name, "fragile") && getenv("FAKE_EARLIER_STATE")) faulted = 700;
    if (strstr(name, "ticket") && getenv("FAKE_EARLIER_STATE")) AT(float, a, 0) = ++flaky_launches;
    if (strstr(name, "rare")) AT(int, a, 7) = AT(int, b, 0) + stride + (++flaky_launches == 58 && getenv("FAKE_EARLIER_STATE"));
    if (strstr(name, "dawdle")) busy = 11;
    if (strstr(name, "poke")) AT(int, a, 3) = n;
    if (strstr(name, "flaky")) AT(float, a, 5) = ++flaky_launches % 4 ? 1 : 99;
    if (strstr(name, "jitter")) AT(float, a, 5) = 1 + 1e-7f * (++flaky_launches % 2);
    for (int i = 0; i < n && i < 4096; i++) {
        if (strstr(name, "bump")) AT(float, a, i) += 1;
        if (strstr(name, "scatter")) AT(float, a, AT(int, b, i)) = 1;
        if (strstr(name, "chase")) AT(float, a, AT(int, AT(word, b, 0), i)) = 1;
        if (strstr(name, "uneven")) AT(float, a, i) = i + (device == 2 && i >= n / 2);
    }
}

int cuInit(unsigned flags) { return 0; }
int cuDriverGetVersion(int *version) { return *version = 13000, 0; }
int cuGetErrorName(int error, const char **name) { return *name = "CUDA_ERROR", 0; }
int cuDeviceGet(int *found, int number) { return number > 2 ? 101 : (*found = device = number, 0); }
int cuCtxGetDevice(int *found) { return *found = 0; }
int cuDeviceGetName(char *name, int size, int number) { return strcpy(name, "Fake GPU"), 0; }
int cuDeviceGetAttribute(int *value, int which, int number) { return *value = which == 75 ? 9 : which == 76 ? 0 : 1024, 0; }
int cuDevicePrimaryCtxRetain(void **context, int number) { return 0; }
int cuCtxSetCurrent(void *context) { return 0; }
int cuCtxGetLimit(size_t *value, int which) { return *value = 1024, 0; }
int cuCtxSynchronize(void) { return faulted; }
int cuStreamSynchronize(void *stream) { return faulted; }
int cuStreamQuery(void *stream) { return busy && busy-- ? usleep(100000), 600 : faulted; }

int cuMemAddressReserve(word *at, word size, word alignment, word wanted, word flags) {
    int mode = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    if (wanted && !getenv("FAKE_ADDRESSES_TAKEN") && (*at = (word)mmap((void *)wanted, size, 0, mode, -1, 0)) == wanted) return 0;
    *at = ((word)mmap(NULL, size + 64 * PAGE, 0, mode, -1, 0) / PAGE + 16) * PAGE;
    return 0;
}
int cuMemCreate(word *memory, word size, void *properties, word flags) { return 0; }
int cuMemMap(word at, word size, word offset, word memory, word flags) { return map(at, size), 0; }
int cuMemSetAccess(word at, word size, void *access, word count) { return 0; }
int cuMemAlloc_v2(word *at, word size) {
    size = (size / PAGE + 1) * PAGE;
    cuMemAddressReserve(at, size, 0, 0, 0);
    return map(*at, size), 0;
}
int cuMemHostRegister_v2(void *at, size_t size, unsigned flags) { return getenv("FAKE_PINNED_MEMORY") ? 0 : 801; }
int cuLaunchHostFunc(void *stream, void (*function)(void *), void *data) { return faulted ?: (function(data), 0); }
int cuMemFree_v2(word at) { return 0; }
int cuMemcpyAsync(void *to, void *from, size_t size, void *stream) { return faulted ?: (memcpy(to, from, size), 0); }
int cuMemcpyHtoD_v2(void *to, void *from, size_t size) { return cuMemcpyAsync(to, from, size, NULL); }
int cuMemcpyDtoH_v2(void *to, void *from, size_t size) { return cuMemcpyAsync(to, from, size, NULL); }
int cuMemsetD8_v2(void *to, unsigned char value, size_t size) { return memset(to, value, size), 0; }

/* It runs no PTX, so the recorder's own kernels do not load. */
int cuModuleLoadData(void **module, const char *ptx) { return strstr(ptx, ".entry") ? 218 : (*module = strdup(ptx), 0); }
int cuModuleLoadDataEx(void **module, const char *ptx) { return cuModuleLoadData(module, ptx); }
int cuModuleGetFunction(char **function, void *module, const char *name) { return *function = strdup(name), 0; }
int cuFuncGetModule(void **module, void *function) { return *module = &stride, 0; }
int cuModuleGetGlobal_v2(void **at, size_t *size, void *module, const char *name) {
    if (size) *size = sizeof stride;
    return *at = &stride, strcmp(name, "stride") ? 500 : 0;
}
int cuFuncGetAttribute(int *value, int which, void *function) { return *value = atoi(getenv("FAKE_SHARED_BYTES") ?: "0"), 0; }
int cuFuncGetName(const char **name, const char *function) { return *name = function, 0; }
int cuFuncGetParamInfo(void *function, size_t index, size_t *offset, size_t *size) {
    return index > 2 ? 1 : (*offset = index * 8, *size = index < 2 ? 8 : 4, 0);
}

int cuLaunchKernel(char *function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                   unsigned shared, void *stream, void **values, void **extra) {
    if (faulted) return faulted;
    word a = *(word *)values[0], b = *(word *)values[1], n = *(int *)values[2];
    if (!capture) return execute(function, a, b, n), 0;
    struct node *node = &capture->nodes[capture->count++];
    *node = (struct node){function, {gx, gy, gz}, {bx, by, bz}, shared, node->addresses,
                          .addresses = {&node->a, &node->b, &node->n}, a, b, n};
    return 0;
}
int cuLaunchKernelEx(const unsigned *sizes, char *function, void **values, void **extra) {
    return cuLaunchKernel(function, sizes[0], sizes[1], sizes[2], sizes[3], sizes[4], sizes[5], 0, NULL, values, extra);
}

int cuStreamBeginCapture_v2(void *stream, int mode) { return capture = calloc(1, sizeof *capture), 0; }
int cuStreamIsCapturing(void *stream, int *status) { return *status = capture != NULL, 0; }
int cuStreamEndCapture(void *stream, struct graph **graph) { return *graph = capture, capture = NULL, 0; }
int cuGraphInstantiateWithFlags(struct graph **ready, struct graph *graph, word flags) { return *ready = graph, 0; }
/* The copy lists its nodes backwards, so only the edges give their order. */
int cuGraphClone(struct graph **copy, struct graph *graph) {
    *copy = calloc(1, sizeof *graph);
    for (size_t i = graph->count; i--;) (*copy)->nodes[(*copy)->count++] = graph->nodes[i];
    return 0;
}
int cuGraphGetEdges(struct graph *copy, struct node **from, struct node **to, size_t *count) {
    for (size_t i = 1; from && i < copy->count; i++) from[i - 1] = &copy->nodes[i], to[i - 1] = &copy->nodes[i - 1];
    return *count = copy->count - 1, 0;
}
int cuGraphGetNodes(struct graph *graph, struct node **nodes, size_t *count) {
    for (size_t i = 0; nodes && i < graph->count; i++) nodes[i] = &graph->nodes[i];
    return *count = graph->count, 0;
}
int cuGraphNodeGetType(struct node *node, int *type) { return *type = 0; }
int cuGraphKernelNodeGetParams_v2(struct node *node, void *out) { return memcpy(out, node, 72), 0; }
int cuGraphLaunch(struct graph *graph, void *stream) {
    for (struct node *node = graph->nodes; node < graph->nodes + graph->count; node++) execute(node->function, node->a, node->b, node->n);
    return 0;
}

/* One node of a graph, as an ordinary call on a stream. */

#include "cuda/checks/capture/capture.h"

static struct binding our_launch = {.name = "cuLaunchKernelEx"};

static void bind_our_launch(void) {
    our_launch.real = (void *)driver()->cuLaunchKernelEx, choose_handlers(&our_launch);
}

/* It goes through every hook, as if the program had launched it. */
static int run_kernel(handle source, handle stream) {
    struct kernel_node node = {0};
    struct launch_attribute attributes[2] = {0};
    int result = driver()->cuGraphKernelNodeGetParams_v2(source, &node);
    struct launch_config config = {.shared_bytes = node.shared_bytes, .stream = stream, .attributes = attributes};
    memcpy(config.grid, node.grid, sizeof config.grid);
    memcpy(config.block, node.block, sizeof config.block);
    for (uint32_t id = COOPERATIVE_ATTRIBUTE; id; id = id == COOPERATIVE_ATTRIBUTE ? CLUSTER_ATTRIBUTE : 0) {
        struct launch_attribute *next = &attributes[config.attribute_count];
        next->id = id;
        config.attribute_count += !driver()->cuGraphKernelNodeGetAttribute(source, id, next->value) && next->value[0];
    }
    ONCE(bind_our_launch);
    uintptr_t function = (uintptr_t)(node.function ?: node.kernel);
    struct call call = {
        &our_launch, {(uintptr_t)&config, function, (uintptr_t)node.parameters, (uintptr_t)node.extra}, 0};
    return result ?: (int)our_launch.handler(&call);
}

static int run_copy(handle source, handle stream) {
    struct copy_3d copy = {0};
    int result = driver()->cuGraphMemcpyNodeGetParams(source, &copy);
    return result ?: driver()->cuMemcpy3DAsync_v2(&copy, stream);
}

static int run_fill(handle source, handle stream) {
    struct fill_node fill = {0};
    int result = driver()->cuGraphMemsetNodeGetParams(source, &fill);
    if (result) return result;
    size_t pitch = fill.height > 1 ? fill.pitch : fill.width * fill.element_size;
    if (fill.element_size == 1)
        return driver()->cuMemsetD2D8Async(fill.address, pitch, fill.value, fill.width, fill.height, stream);
    if (fill.element_size == 2)
        return driver()->cuMemsetD2D16Async(fill.address, pitch, fill.value, fill.width, fill.height, stream);
    return driver()->cuMemsetD2D32Async(fill.address, pitch, fill.value, fill.width, fill.height, stream);
}

void note_node(handle node, int type) {
    struct copy_3d copy = {0};
    struct fill_node fill = {0};
    if (type == COPY_NODE && !driver()->cuGraphMemcpyNodeGetParams(node, &copy))
        note_copied_3d("a graph's copy", &copy);
    if (type == FILL_NODE && !driver()->cuGraphMemsetNodeGetParams(node, &fill))
        note_copied("a graph's fill", fill.address, fill.pitch * (fill.height - 1) + fill.width * fill.element_size);
}

int run_node(handle node, int type, handle stream) {
    struct host_node host;
    handle event;
    note_node(node, type);
    switch (type) {
        case KERNEL_NODE: return run_kernel(node, stream);
        case COPY_NODE: return run_copy(node, stream);
        case FILL_NODE: return run_fill(node, stream);
        case HOST_NODE:
            return driver()->cuGraphHostNodeGetParams(node, &host)
                       ?: driver()->cuLaunchHostFunc(stream, host.function, host.data);
        case WAIT_NODE:
            return driver()->cuGraphEventWaitNodeGetEvent(node, &event)
                       ?: driver()->cuStreamWaitEvent(stream, event, 0);
        case RECORD_NODE:
            return driver()->cuGraphEventRecordNodeGetEvent(node, &event) ?: driver()->cuEventRecord(event, stream);
        default: return CUDA_OK;
    }
}

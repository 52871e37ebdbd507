/* Capturing, instantiating and updating CUDA graphs. */
#include "cuda/hooks/hooks.h"
#include "cuda/state/graphs.h"

uint64_t on_begin_capture(struct call *call) {
    open_captures++;
    int result = FORWARD(0);
    if (result) open_captures--;
    return result;
}

uint64_t on_end_capture(struct call *call) {
    handle stream = stream_of(call, ARG(handle, 0));
    bool was_capturing = is_capturing(stream);
    int result = FORWARD(0);
    if (was_capturing && !is_capturing(stream)) open_captures--;
    return result;
}

uint64_t on_instantiate(struct call *call) {
    int result = FORWARD(0);
    if (!result) record_graph(*ARG(handle *, 0), ARG(handle, 1), is_node_of_a_check);
    return result;
}

uint64_t on_graph_update(struct call *call) {
    int result = FORWARD(0);
    if (!result) record_graph(ARG(handle, 0), ARG(handle, 1), is_node_of_a_check);
    return result;
}

uint64_t on_graph_node_update(struct call *call) {
    int result = FORWARD(0);
    if (!result) record_node_update(ARG(handle, 0), ARG(handle, 1), ARG(const struct kernel_node *, 2));
    return result;
}

uint64_t on_any_node_update(struct call *call) {
    const struct {
        int32_t type, reserved[3];
        struct kernel_node kernel;
    } *node = ARG(const void *, 2);
    int result = FORWARD(0);
    if (!result && node->type == KERNEL_NODE) record_node_update(ARG(handle, 0), ARG(handle, 1), &node->kernel);
    return result;
}

uint64_t on_graph_destroy(struct call *call) {
    recorder_lock();
    forget_graph(ARG(handle, 0));
    recorder_unlock();
    return FORWARD(0);
}

/* A launch inside a graph has no call of its own to wrap. So when a graph holds a wanted kernel, its nodes are run
 * one by one on the launching stream, in an order that its edges allow, from a private copy of the graph. */

#include "base/map.h"
#include "cuda/checks/capture/capture.h"

struct plan {
    handle copy;
    const char *why_not; /* why it can only be launched whole */
    size_t count;
    struct step {
        handle node;
        int type;
        struct launch launch; /* of a kernel node */
    } *steps;
};

static struct map plans_by_handle;

struct edge {
    size_t from, to;
};

static int by_value(const void *one, const void *other) {
    uintptr_t a = *(const uintptr_t *)one, b = *(const uintptr_t *)other;
    return (a > b) - (a < b);
}

/* Each edge as places in `nodes`, which is sorted. They come sorted by where they start. */
static struct edge *edges_of(handle graph, const handle *nodes, size_t node_count, size_t *count) {
    bool has_data = driver()->cuGraphGetEdges_v2(graph, NULL, NULL, NULL, count) == CUDA_OK;
    if (!has_data && driver()->cuGraphGetEdges(graph, NULL, NULL, count)) return NULL;
    handle *from = calloc(3 * *count + 1, sizeof *from), *to = from + *count;
    struct edge *edges = from ? calloc(*count + 1, sizeof *edges) : NULL;
    if (edges && *count &&
        (has_data ? driver()->cuGraphGetEdges_v2(graph, from, to, (uint64_t *)(to + *count), count)
                  : driver()->cuGraphGetEdges(graph, from, to, count)))
        free(edges), edges = NULL;
    for (size_t i = 0; edges && i < *count; i++) {
        edges[i].from = (const handle *)bsearch(&from[i], nodes, node_count, sizeof *nodes, by_value) - nodes;
        edges[i].to = (const handle *)bsearch(&to[i], nodes, node_count, sizeof *nodes, by_value) - nodes;
    }
    if (edges) qsort(edges, *count, sizeof *edges, by_value);
    free(from);
    return edges;
}

static void add_graph(struct plan *plan, handle graph);

static void describe_step(struct step *step) {
    struct kernel_node node = {0};
    if (driver()->cuGraphKernelNodeGetParams_v2(step->node, &node)) return;
    struct request request = request_of_node(&node);
    describe_launch(&step->launch, &request);
    step->launch.graph = true, step->launch.file = step->launch.line = 0; /* that line only instantiated it */
}

static void add_node(struct plan *plan, handle node) {
    struct step step = {node, .type = -1}, *steps;
    handle child;
    driver()->cuGraphNodeGetType(node, &step.type);
    if (step.type == CHILD_NODE && !driver()->cuGraphChildGraphNodeGetGraph(node, &child))
        return add_graph(plan, child);
    if (step.type == KERNEL_NODE && is_node_of_a_check(node)) return;
    if (step.type == KERNEL_NODE) describe_step(&step);
    if (step.type < 0 || step.type > RECORD_NODE) plan->why_not = "its graph allocates memory or has conditions";
    if (!(plan->count & (plan->count - 1))) { /* doubles at each power of two */
        if (!(steps = realloc(plan->steps, (2 * plan->count + 1) * sizeof *steps)))
            return (void)(plan->why_not = "out of memory");
        plan->steps = steps;
    }
    plan->steps[plan->count++] = step;
}

static void add_graph(struct plan *plan, handle graph) {
    size_t count = 0, edge_count = 0;
    driver()->cuGraphGetNodes(graph, NULL, &count);
    handle *nodes = calloc(count + 1, sizeof *nodes);
    size_t *waiting = calloc(3 * count + 1, sizeof *waiting), *first_edge = waiting + count,
           *ready = first_edge + count;
    struct edge *edges = NULL;
    if (nodes && waiting && (!count || !driver()->cuGraphGetNodes(graph, nodes, &count))) {
        qsort(nodes, count, sizeof *nodes, by_value);
        edges = edges_of(graph, nodes, count, &edge_count);
    }
    size_t done = 0, found = 0;
    if (edges) {
        for (size_t i = edge_count; i--;) waiting[edges[i].to]++, first_edge[edges[i].from] = i;
        for (size_t i = 0; i < count; i++)
            if (!waiting[i]) ready[found++] = i;
        for (; done < found; done++) {
            add_node(plan, nodes[ready[done]]);
            for (size_t i = first_edge[ready[done]]; i < edge_count && edges[i].from == ready[done]; i++)
                if (!--waiting[edges[i].to]) ready[found++] = edges[i].to;
        }
    }
    if (!edges || done < count) plan->why_not = "its graph could not be read";
    free(nodes), free(waiting), free(edges);
}

static struct plan *plan_of(handle executable) {
    recorder_lock();
    struct plan *plan = map_get(&plans_by_handle, (uintptr_t)executable);
    recorder_unlock();
    return plan;
}

static void replace_plan(handle executable, struct plan *plan) {
    recorder_lock();
    struct plan *old = map_remove(&plans_by_handle, (uintptr_t)executable);
    if (plan) map_put(&plans_by_handle, (uintptr_t)executable, plan);
    recorder_unlock();
    if (old && old->copy) driver()->cuGraphDestroy(old->copy);
    if (old) free(old->steps);
    free(old);
}

static void make_plan(handle executable, handle graph) {
    struct plan *plan = calloc(1, sizeof *plan);
    if (plan && driver()->cuGraphClone(&plan->copy, graph)) plan->copy = NULL;
    if (plan) add_graph(plan, plan->copy ? plan->copy : graph);
    if (plan && !plan->copy && !plan->why_not) plan->why_not = "its graph could not be copied";
    replace_plan(executable, plan);
}

uint64_t around_instantiate(struct call *call) {
    int result = call_wrapped(call);
    if (!result) make_plan(*ARG(handle *, 0), ARG(handle, 1));
    return result;
}

uint64_t around_graph_update(struct call *call) {
    int result = call_wrapped(call);
    if (!result) make_plan(ARG(handle, 0), ARG(handle, 1));
    return result;
}

uint64_t around_other_update(struct call *call) {
    struct plan *plan = plan_of(ARG(handle, 0));
    if (plan) plan->why_not = "its graph was changed after it was instantiated";
    return call_wrapped(call);
}

uint64_t around_node_update(struct call *call) {
    int result = call_wrapped(call);
    struct plan *plan = result ? NULL : plan_of(ARG(handle, 0));
    handle node;
    if (!plan || plan->why_not) return result;
    if (driver()->cuGraphNodeFindInClone(&node, ARG(handle, 1), plan->copy) ||
        driver()->cuGraphKernelNodeSetParams_v2(node, ARG(const struct kernel_node *, 2)))
        plan->why_not = "its graph was changed after it was instantiated";
    for (size_t i = 0; !plan->why_not && i < plan->count; i++)
        if (plan->steps[i].node == node) describe_step(&plan->steps[i]);
    return result;
}

uint64_t around_graph_destroy(struct call *call) {
    replace_plan(ARG(handle, 0), NULL);
    return call_wrapped(call);
}

static bool is_wanted(struct plan *plan) {
    recorder_lock();
    uint64_t number = launch_count() + 1;
    recorder_unlock();
    for (struct step *step = plan->steps; step < plan->steps + plan->count; step++) {
        step->launch.number = number;
        if (step->type != KERNEL_NODE || (capture_mode != CAPTURE_SERIAL && !capture_might_want(&step->launch)))
            continue;
        if (!plan->why_not) return true;
        capture_skipped(&step->launch, plan->why_not);
    }
    return false;
}

static void note_steps(struct plan *plan, handle stream) {
    for (struct step *step = plan->steps; step < plan->steps + plan->count; step++) {
        step->launch.stream = stream_key(stream);
        uint32_t size = step->launch.argument_size;
        note_given(&step->launch, step->launch.arguments, size < ARGUMENT_BYTES ? size : ARGUMENT_BYTES);
        if (plan->copy) note_node(step->node, step->type);
    }
}

uint64_t around_graph_launch(struct call *call) {
    handle stream = stream_of(call, ARG(handle, 1));
    struct plan *plan = is_capturing(stream) ? NULL : plan_of(ARG(handle, 0));
    if (!plan) return call_wrapped(call);
    if (!is_wanted(plan)) return note_steps(plan, stream), call_wrapped(call);
    int result = CUDA_OK;
    unrolling_graph = true;
    for (size_t i = 0; !result && i < plan->count; i++)
        result = run_node(plan->steps[i].node, plan->steps[i].type, stream);
    unrolling_graph = false;
    return result;
}

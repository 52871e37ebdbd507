/* Ties a launch in a backward pass to the forward line that made its autograd node.
 *
 * Each thread numbers the nodes that it makes. A launch that follows a new node notes that node's number and its own
 * line, and a launch inside a node notes the number of that node. The reader joins the two. */
#include <dlfcn.h>

#include "cuda/checks/pytorch/pytorch.h"

ROW(node,
    uint64_t launch; /* the first of this thread's launches that the row is true of */
    uint64_t running; /* 1 more than the number of the node that is running, or 0 */
    uint64_t made; /* 1 more than the number of the node that was just made, or 0 */
    uint32_t thread;
    SITE_FIELDS
);
static struct table nodes = TABLE("autograd-nodes", node, 16384);

/* A smart pointer to a Node. It is large enough to be returned in memory, as C++ returns one. */
struct reference {
    char *node, *shared_counts, *unused;
};

/* PyTorch has held nodes in two ways. The name of a function that takes one says which. */
#define TAKES_NODE "_ZN5torch8autograd4impl20set_grad_accumulatorERKN2at6TensorE"
static const struct layout {
    const char *symbol;
    bool is_shared;
    int number; /* the offset of Node::sequence_nr_ */
} layouts[] = {
    {TAKES_NODE "St8weak_ptrINS0_4NodeEE", true, 24},
    {TAKES_NODE "N3c1018weak_intrusive_ptrINS0_4NodeENS6_6detail34intrusive_target_default_null_typeIS8_EEEE", false,
     16},
};

static struct {
    const struct layout *_Atomic layout;
    _Atomic bool is_tested;
    uint64_t (*next_number)(void);
    struct reference (*current_node)(void);
    bool (*makes_nodes)(void);
} torch;

EXPORT void firstfault_follow_autograd(const char *path) {
    void *library = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
    if (library) {
        torch.next_number = lookup_in(library, "_ZN2at15sequence_number4peekEv");
        torch.current_node = lookup_in(library, "_ZN5torch8autograd16get_current_nodeEv");
        torch.makes_nodes = lookup_in(library, "_ZN3c108GradMode10is_enabledEv");
    }
    for (size_t i = 0; torch.next_number && torch.current_node && torch.makes_nodes && i < COUNT(layouts); i++)
        if (lookup_in(library, layouts[i].symbol)) torch.layout = &layouts[i];
    dlerror();
}

/* The thread itself holds the running node, so the reference that we give back is never the last. */
static uint64_t running_node(const struct layout *layout) {
    struct reference held = torch.current_node();
    if (!held.node) return 0;
    _Atomic uint32_t *count = (void *)((layout->is_shared ? held.shared_counts : held.node) + sizeof(void *));
    if (!torch.is_tested) { /* Write to it only if it behaves as a reference count. */
        uint32_t before = *count;
        torch.current_node();
        if (before < 2 || *count != before + 1) {
            torch.layout = NULL;
            return 0;
        }
        torch.is_tested = true;
        --*count;
    }
    uint64_t number = *(const uint64_t *)(held.node + layout->number);
    --*count;
    return number + 1 ?: UINT64_MAX;
}

static void note_node(const struct launch *launch, handle stream) {
    static THREAD_LOCAL uint64_t was_running, was_made;
    (void)stream;
    const struct layout *layout = torch.layout;
    if (!layout) return;
    uint64_t running = running_node(layout), made = torch.next_number();
    if (running == was_running && made == was_made) return;

    struct node node = {launch->number, running,      made == was_made ? 0 : made, launch->thread,
                        launch->file,   launch->line, launch->inner_file,          launch->inner_line};
    was_running = running, was_made = made;
    if (node.made && !torch.makes_nodes()) { /* as in the forward of an autograd.Function */
        struct site site = python_site_of_apply();
        SET_SITE(&node, site);
    }
    recorder_lock();
    struct node *row = ring_next(&nodes);
    if (row) *row = node;
    recorder_unlock();
}

const struct check pytorch_check = {
    .on_queued = note_node,
    .on_fault = start_fault_callback,
    .on_dump = start_fault_callback,
};

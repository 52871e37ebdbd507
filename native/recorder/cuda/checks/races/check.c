#include "cuda/checks/races/races.h"

static void choose(struct binding *binding) {
    handler *wrapper = ordering_hook(binding->name) ?: memory_hook(binding->name) ?: graph_hook(binding->name);
    if (wrapper) wrap(binding, wrapper);
}

static void enter_driver(const struct call *call) { (void)call, is_in_driver = true; }
static void leave_driver(const struct call *call, int result) { (void)call, (void)result, is_in_driver = false; }

static void before_context_end(handle context, int device) {
    (void)context, (void)device;
    collect_probes(), forget_probes(), forget_pinned_events();
}

const struct check races_check = {
    .enabled = races_enabled,
    .choose = choose,
    .around_launch = log_launch,
    .before_call = enter_driver,
    .after_call = leave_driver,
    .on_tensor = log_tensor,
    .on_stream_destroy = forget_stream,
    .before_context_end = before_context_end,
};

/* Creating buffers, and noticing their end.
 *
 * The program always holds a real handle to memory of the size it asked for, so a call that we don't see still works.
 */
#include "opencl/hooks/hooks.h"

/* The driver calls this on any thread, maybe holding its own locks. */
static void on_destroyed(handle memory, void *data) {
    (void)memory;
    struct ocl_buffer *buffer = data;
    struct site site = python_site();
    if (buffer->root == buffer) record_free((uintptr_t)buffer->memory);
    recorder_lock();
    buffer->destroyed = true, buffer->destroyed_at = site;
    EACH_CHECK(on_buffer_destroyed) check->on_buffer_destroyed(buffer);
    ocl_retire_buffer(buffer);
    recorder_unlock();
}

static struct ocl_buffer *new_buffer(struct ocl_buffer facts) {
    struct ocl_buffer *buffer = malloc(sizeof *buffer);
    if (!buffer) return NULL;
    *buffer = facts;
    buffer->holders = 1, buffer->created_at = python_site();
    if (!buffer->root) buffer->root = buffer;
    return buffer;
}

static uint64_t follow(const struct call *call, struct ocl_buffer *buffer, handle memory) {
    if (!memory) {
        ocl_drop_buffer(buffer);
        return 0;
    }
    buffer->memory = memory;
    if (buffer->root == buffer) record_allocation(API_OPENCL, 0, call->binding->name, (uintptr_t)memory, buffer->size);
    recorder_lock();
    if (buffer->flags & (CL_MEM_COPY_HOST_PTR | CL_MEM_USE_HOST_PTR))
        buffer->writer = (struct ocl_writer){intern(call->binding->name), 0, launch_count(), buffer->created_at};
    ocl_add_buffer(buffer);
    recorder_unlock();
    cl.SetMemObjectDestructorCallback(memory, on_destroyed, buffer);
    return (uintptr_t)memory;
}

static uint64_t create(struct call *call, int flags_at, bool has_properties) {
    struct ocl_buffer *buffer = new_buffer((struct ocl_buffer){.context = ARG(handle, 0),
                                                               .flags = call->words[flags_at],
                                                               .size = call->words[flags_at + 1],
                                                               .is_plain = true});
    if (!buffer) return forward(call);
    handle memory = NULL;
    EACH_CHECK(create_buffer)
        memory = memory ?: check->create_buffer(buffer, ARG(void *, flags_at + 2), has_properties);
    if (memory) {
        ocl_store_result(call, 0);
    } else {
        memory = (handle)FORWARD(.size = buffer->size).returned;
        if (!memory) return follow(call, buffer, NULL);
        EACH_CHECK(on_plain_buffer) check->on_plain_buffer(buffer, memory);
    }
    return follow(call, buffer, memory);
}

uint64_t ocl_on_create_buffer(struct call *call) { return create(call, 1, false); }

uint64_t ocl_on_create_buffer_with_properties(struct call *call) {
    const uint64_t *properties = ARG(const uint64_t *, 1);
    return create(call, 2, properties && *properties);
}

uint64_t ocl_on_create_sub_buffer(struct call *call) {
    const size_t *region = ARG(const size_t *, 3);
    struct ocl_buffer *parent =
        region && ARG(uint32_t, 2) == CL_BUFFER_CREATE_TYPE_REGION ? ocl_hold_buffer(ARG(handle, 0)) : NULL;
    struct ocl_buffer *buffer = !parent || parent->destroyed
                                    ? NULL
                                    : new_buffer((struct ocl_buffer){.context = parent->context,
                                                                     .flags = call->words[1],
                                                                     .root = parent,
                                                                     .origin = region[0],
                                                                     .size = region[1],
                                                                     .is_plain = true});
    if (!buffer) {
        ocl_drop_buffer(parent);
        return FORWARD(0).returned;
    }
    handle memory = NULL;
    bool is_made = false;
    EACH_CHECK(create_sub_buffer) is_made = is_made || check->create_sub_buffer(call, buffer, &memory);
    return follow(call, buffer, is_made ? memory : (handle)FORWARD(0).returned);
}

uint64_t ocl_on_create_other(struct call *call) {
    handle memory = (handle)FORWARD(0).returned;
    size_t size = 0;
    if (memory) (void)QUERY(cl.GetMemObjectInfo, size, memory, CL_MEM_SIZE);
    struct ocl_buffer *buffer =
        memory ? new_buffer((struct ocl_buffer){.context = ARG(handle, 0), .size = size}) : NULL;
    return buffer ? follow(call, buffer, memory) : (uintptr_t)memory;
}

/* Creating buffers, and noticing their end.
 *
 * The program always holds a real handle to memory of the size it asked for, so a call that we don't see still works.
 */
#include "opencl/state/buffers.h"

#include "opencl/checks/guard/guard.h"

static struct map buffers_by_handle;
/* The most recently destroyed stay in the map, so that a stale handle is recognised. */
static struct ocl_buffer *destroyed[1024];
static size_t destroyed_count;

struct ocl_buffer *ocl_hold_buffer(handle memory) {
    recorder_lock();
    struct ocl_buffer *buffer = map_get(&buffers_by_handle, (uintptr_t)memory);
    if (buffer) buffer->holders++;
    recorder_unlock();
    return buffer;
}

void ocl_drop_buffer_locked(struct ocl_buffer *buffer) {
    if (!buffer || --buffer->holders) return;
    if (buffer->root != buffer) ocl_drop_buffer_locked(buffer->root);
    free(buffer);
}

void ocl_drop_buffer(struct ocl_buffer *buffer) {
    recorder_lock();
    ocl_drop_buffer_locked(buffer);
    recorder_unlock();
}

/* The driver calls this on any thread, maybe holding its own locks. */
static void on_destroyed(handle memory, void *data) {
    (void)memory;
    struct ocl_buffer *buffer = data;
    struct site site = python_site();
    if (buffer->root == buffer) record_free((uintptr_t)buffer->memory);
    recorder_lock();
    buffer->destroyed = true, buffer->destroyed_at = site;
    ocl_guard_destroyed(buffer);
    struct ocl_buffer **slot = &destroyed[destroyed_count++ % COUNT(destroyed)], *oldest = *slot;
    if (oldest && map_get(&buffers_by_handle, (uintptr_t)oldest->memory) == oldest)
        map_remove(&buffers_by_handle, (uintptr_t)oldest->memory);
    ocl_drop_buffer_locked(oldest);
    *slot = buffer;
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
    map_put(&buffers_by_handle, (uintptr_t)memory, buffer);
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
    handle memory = ocl_create_guarded(buffer, ARG(void *, flags_at + 2), has_properties);
    if (memory) {
        ocl_store_result(call, 0);
    } else {
        memory = (handle)FORWARD(.size = buffer->size).returned;
        if (memory) ocl_fill_unguarded(buffer, memory);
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
    return follow(call, buffer, parent->padding ? ocl_create_within_padded(call, buffer) : (handle)FORWARD(0).returned);
}

uint64_t ocl_on_create_other(struct call *call) {
    handle memory = (handle)FORWARD(0).returned;
    size_t size = 0;
    if (memory) (void)QUERY(cl.GetMemObjectInfo, size, memory, CL_MEM_SIZE);
    struct ocl_buffer *buffer =
        memory ? new_buffer((struct ocl_buffer){.context = ARG(handle, 0), .size = size}) : NULL;
    return buffer ? follow(call, buffer, memory) : (uintptr_t)memory;
}

/* Drivers differ in when they spell out the default access, so we ask about a buffer that is made as this one was meant
 * to be. */
static uint64_t flags_as_shown(const struct ocl_buffer *buffer) {
    uint64_t flags = buffer->flags, contents = 0;
    handle model = flags & DEVICE_ACCESS ? NULL
                                         : cl.CreateBuffer(buffer->context, flags, 1,
                                                           flags & CL_MEM_COPY_HOST_PTR ? &contents : NULL, NULL);
    if (model) (void)QUERY(cl.GetMemObjectInfo, flags, model, CL_MEM_FLAGS), cl.ReleaseMemObject(model);
    return flags;
}

/* Hides how a guarded buffer was really made. */
uint64_t ocl_on_buffer_info(struct call *call) {
    struct ocl_buffer *buffer = guard_enabled() ? ocl_hold_buffer(ARG(handle, 0)) : NULL;
    if (!buffer) return forward(call);
    const struct ocl_buffer *root = buffer->root;
    uint32_t key = root->pages || root->padding ? ARG(uint32_t, 1) : 0;
    uint64_t value = 0;
    bool is_hidden = true;
    if (key == CL_MEM_FLAGS && buffer == root) value = flags_as_shown(root);
    else if (key == CL_MEM_FLAGS && QUERY(cl.GetMemObjectInfo, value, buffer->memory, key))
        value = (value & ~HOST_POINTER_USE) | (root->flags & HOST_POINTER_USE);
    else if (key == CL_MEM_OFFSET) value = buffer->origin;
    else if (key == CL_MEM_ASSOCIATED_MEMOBJECT) value = buffer == root ? 0 : (uintptr_t)root->memory;
    else is_hidden = key == CL_MEM_HOST_PTR;
    ocl_drop_buffer(buffer);
    return is_hidden ? (uint64_t)ocl_answer_info(call, 2, &value, sizeof value) : forward(call);
}

/* Every way to get and give back memory that a kernel can reach. */
#include "cuda/hooks/hooks.h"

static void allocated(const struct call *call, device_pointer address, uint64_t size) {
    record_allocation(API_CUDA, current_device(), call->binding->name, address, size);
}

/* For calls of the form (&address, size, ...). */
uint64_t on_allocate(struct call *call) {
    int result = FORWARD(.size = call->words[1]);
    if (!result) allocated(call, *ARG(device_pointer *, 0), call->words[1]);
    return result;
}

uint64_t on_allocate_pitched(struct call *call) {
    uint64_t width = call->words[2], height = call->words[3];
    int result = FORWARD(.size = width * height);
    if (!result) allocated(call, *ARG(device_pointer *, 0), *ARG(size_t *, 1) * height);
    return result;
}

/* Physical memory, which gets an address when it is mapped. */
uint64_t on_create_memory(struct call *call) { return FORWARD(.size = call->words[1]); }

/* For calls of the form (address, size, ...). */
uint64_t on_map(struct call *call) {
    int result = FORWARD(0);
    if (!result) allocated(call, call->words[0], call->words[1]);
    return result;
}

uint64_t on_open_shared(struct call *call) {
    int result = FORWARD(0);
    device_pointer base;
    size_t size;
    if (!result && !driver()->cuMemGetAddressRange_v2(&base, &size, *ARG(device_pointer *, 0)))
        allocated(call, base, size);
    return result;
}

/* Recorded first: as soon as the driver has freed it, another thread may be given the same address. */
uint64_t on_free(struct call *call) {
    record_free(call->words[0]);
    return FORWARD(0);
}

/* In a graph, the buffer comes back at the same address in each replay. */
uint64_t on_free_async(struct call *call) {
    return is_capturing(stream_of(call, ARG(handle, 1))) ? (uint64_t)FORWARD(0) : on_free(call);
}

/* One call can undo several adjacent mappings. */
uint64_t on_unmap(struct call *call) {
    EACH_CHECK(on_unmap) check->on_unmap(call->words[0], call->words[1]);
    for (device_pointer address = call->words[0], size = 1; size && address < call->words[0] + call->words[1];
         address += size) {
        recorder_lock();
        size = find_allocation(address) ? find_allocation(address)->size : 0;
        recorder_unlock();
        record_free(address);
    }
    return FORWARD(0);
}

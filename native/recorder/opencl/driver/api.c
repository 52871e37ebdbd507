#include "opencl/driver/api.h"

#include "base/symbols.h"

struct opencl_functions cl;
static bool complete;

/* Every loader forwards through the table that an object starts with, so whichever one is found will do. */
static void find_functions(void) {
#define FIND(result, name, ...) complete = complete && (cl.name = find_real("cl" #name));
    complete = true;
    OPENCL_FUNCTIONS(FIND)
    if (!complete) report_unwatched("OpenCL calls, as the program's loader is older than OpenCL 1.2");
}

bool ocl_load(void) {
    ONCE(find_functions);
    return complete;
}

bool ocl_enqueue_fill(handle queue, handle memory, size_t offset, size_t size, uint32_t word) {
    size_t whole = size / 4 * 4;
    const uint8_t byte = word;
    return !(whole && cl.EnqueueFillBuffer(queue, memory, &word, 4, offset, whole, 0, NULL, NULL)) &&
           !(whole < size &&
             cl.EnqueueFillBuffer(queue, memory, &byte, 1, offset + whole, size - whole, 0, NULL, NULL));
}

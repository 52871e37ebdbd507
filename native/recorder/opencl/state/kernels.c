/* Kernels, their parameters' names and types, and the arguments last set. */
#include "opencl/state/kernels.h"

#include "base/map.h"
#include "opencl/state/programs.h"

static struct map kernels_by_handle;

bool ocl_is_writable(const struct ocl_argument *argument) {
    return argument->kind == BUFFER && !argument->is_constant && !(argument->buffer->flags & CL_MEM_READ_ONLY);
}

/* Of `float`, `double4*` and the like. A 3-vector is left out: its fourth element is padding. */
static uint8_t float_width(const char *type) {
    static const struct {
        const char *name;
        uint8_t width;
    } types[] = {{"half", 2}, {"float", 4}, {"double", 8}};
    for (size_t i = 0; i < COUNT(types); i++) {
        size_t length = strlen(types[i].name);
        if (!strncmp(type, types[i].name, length) && !type[length + strspn(type + length, "12468* ")])
            return types[i].width;
    }
    return 0;
}

/* One line for each: address space, `const` or nothing, type and name, with tabs between. */
static void describe_parameter(struct ocl_kernel *kernel, uint32_t index, FILE *lines) {
    static const char *const spaces[] = {"global", "local", "constant", "private"};
    struct ocl_argument *argument = &kernel->arguments[index];
    char name[256] = "", type[256] = "";
    uint64_t qualifiers = 0;
    if (QUERY(cl.GetKernelArgInfo, argument->address_space, kernel->kernel, index, CL_KERNEL_ARG_ADDRESS_QUALIFIER)) {
        (void)QUERY(cl.GetKernelArgInfo, name, kernel->kernel, index, CL_KERNEL_ARG_NAME);
        (void)QUERY(cl.GetKernelArgInfo, type, kernel->kernel, index, CL_KERNEL_ARG_TYPE_NAME);
        (void)QUERY(cl.GetKernelArgInfo, qualifiers, kernel->kernel, index, CL_KERNEL_ARG_TYPE_QUALIFIER);
    }
    uint32_t space = argument->address_space - CL_ADDRESS_GLOBAL;
    if (space >= COUNT(spaces)) argument->address_space = 0;
    argument->is_constant = qualifiers & CL_KERNEL_ARG_TYPE_CONST || argument->address_space == CL_ADDRESS_CONSTANT;
    argument->float_width = float_width(type);
    fprintf(lines, "\n%s\t%s\t%s\t%s", space < COUNT(spaces) ? spaces[space] : "", argument->is_constant ? "const" : "",
            type, name);
}

static void clear_argument_locked(struct ocl_argument *argument) {
    ocl_drop_buffer_locked(argument->buffer);
    free(argument->value);
    argument->kind = UNSET, argument->buffer = NULL, argument->value = NULL;
}

static void forget_locked(handle object) {
    struct ocl_kernel *kernel = map_remove(&kernels_by_handle, (uintptr_t)object);
    for (uint32_t index = 0; kernel && index < kernel->count; index++) clear_argument_locked(&kernel->arguments[index]);
    free(kernel);
}

struct ocl_kernel *ocl_add_kernel(handle object) {
    uint32_t count = 0;
    if (!object || !QUERY(cl.GetKernelInfo, count, object, CL_KERNEL_NUM_ARGS)) return NULL;
    size_t size = 0, text_size = 0;
    char *name = QUERY_ALL(cl.GetKernelInfo, size, object, CL_KERNEL_FUNCTION_NAME), *text = NULL;
    struct ocl_kernel *kernel = name ? calloc(1, sizeof *kernel + count * sizeof *kernel->arguments) : NULL;
    FILE *lines = kernel ? open_memstream(&text, &text_size) : NULL;
    if (!lines) {
        free(name), free(kernel);
        return NULL;
    }
    kernel->kernel = object, kernel->count = count, kernel->references = 1;
    (void)QUERY(cl.GetKernelInfo, kernel->program, object, CL_KERNEL_PROGRAM);
    recorder_lock();
    uint32_t build = ocl_build_of(kernel->program, &kernel->has_source);
    recorder_unlock();
    fprintf(lines, "%u", build);
    for (uint32_t index = 0; index < count; index++) describe_parameter(kernel, index, lines);
    fclose(lines);

    recorder_lock();
    kernel->row = record_kernel(API_OPENCL, name, text), kernel->name = text_of(intern(name));
    forget_locked(object);
    if (!map_put(&kernels_by_handle, (uintptr_t)object, kernel)) free(kernel), kernel = NULL;
    recorder_unlock();
    free(name), free(text);
    return kernel;
}

struct ocl_kernel *ocl_kernel(handle object) {
    recorder_lock();
    struct ocl_kernel *kernel = map_get(&kernels_by_handle, (uintptr_t)object);
    recorder_unlock();
    return kernel ?: ocl_add_kernel(object);
}

void ocl_set_argument(struct ocl_kernel *kernel, uint32_t index, enum ocl_argument_kind kind, size_t size,
                      const void *value, struct ocl_buffer *held) {
    struct ocl_argument *argument = &kernel->arguments[index];
    void *copy = kind == VALUE || kind == SHARED_POINTER ? malloc(size) : NULL;
    if (copy) memcpy(copy, value, size);
    else if (kind == VALUE || kind == SHARED_POINTER) kind = UNSET;
    if (kind == LOCAL && (argument->kind != LOCAL || argument->size != size)) kernel->measured_on = NULL;
    recorder_lock();
    clear_argument_locked(argument);
    argument->kind = kind, argument->size = size, argument->value = copy, argument->buffer = held;
    recorder_unlock();
}

void ocl_count_references(handle object, int change) {
    recorder_lock();
    struct ocl_kernel *kernel = map_get(&kernels_by_handle, (uintptr_t)object);
    if (kernel && !(kernel->references += change)) forget_locked(object);
    recorder_unlock();
}

/* The image that each kernel was loaded from. */
#include <fcntl.h>
#include <sys/stat.h>

#include "base/map.h"
#include "cuda/checks/capture/capture.h"
#include "cuda/driver/images.h"

pthread_mutex_t capture_mutex = PTHREAD_MUTEX_INITIALIZER;

/* An unloaded image stays in these, with no bytes, until its handles are used again. */
static struct map images_by_handle, images_by_name;

static int keep(struct call *call, const void *bytes, size_t size, bool is_copy) {
    struct image *image = bytes ? malloc(sizeof *image) : NULL;
    int result = call_wrapped(call);
    if (result || !image) {
        if (is_copy) free((void *)bytes);
        free(image);
        return result;
    }
    const char *object = is_copy ? NULL : object_holding(bytes);
    recorder_lock();
    *image = (struct image){bytes, size, intern(object), .is_copy = is_copy};
    map_put(&images_by_handle, *ARG(uintptr_t *, 0), image);
    recorder_unlock();
    return result;
}

/* A fat binary that nvcc put in a loaded object lasts as long as its kernels. Any other image may be freed. */
uint64_t around_load(struct call *call) {
    const void *given = ARG(const void *, 1);
    if (!given) return call_wrapped(call);
    size_t size;
    const void *bytes = image_bytes(given, &size);
    if (bytes != given && *object_holding(bytes)) return keep(call, bytes, size, false);
    void *copy = malloc(size);
    return keep(call, copy ? memcpy(copy, bytes, size) : NULL, size, true);
}

uint64_t around_load_file(struct call *call) {
    int file = ARG(const char *, 1) ? open(ARG(const char *, 1), O_RDONLY | O_CLOEXEC) : -1;
    struct stat about = {0};
    char *bytes = file >= 0 && !fstat(file, &about) && S_ISREG(about.st_mode) ? calloc(1, about.st_size + 1) : NULL;
    if (bytes && read(file, bytes, about.st_size) != about.st_size) free(bytes), bytes = NULL;
    if (file >= 0) close(file);
    return keep(call, bytes, about.st_size + 1, true); /* PTX needs its terminator */
}

static int derive(struct call *call, const char *name) {
    int result = call_wrapped(call);
    if (result) return result;
    recorder_lock();
    struct image *image = map_get(&images_by_handle, call->words[1]);
    if (image) map_put(&images_by_handle, *ARG(uintptr_t *, 0), image);
    if (image && name) map_put(&images_by_name, intern(name), image);
    if (!image) map_remove(&images_by_handle, *ARG(uintptr_t *, 0));
    recorder_unlock();
    return result;
}

uint64_t around_derive(struct call *call) { return derive(call, NULL); }

uint64_t around_get_function(struct call *call) { return derive(call, ARG(const char *, 2)); }

uint64_t around_unload(struct call *call) {
    pthread_mutex_lock(&capture_mutex);
    recorder_lock();
    struct image *image = map_remove(&images_by_handle, call->words[0]);
    if (image && image->is_copy) free((void *)image->bytes);
    if (image) image->bytes = NULL;
    recorder_unlock();
    pthread_mutex_unlock(&capture_mutex);
    return call_wrapped(call);
}

struct image *image_of(const struct launch *launch, handle function, handle *loaded, handle *module) {
    const char *name;
    handle library = NULL;
    *loaded = function;
    if (driver()->cuKernelGetName(&name, function) == CUDA_OK) {
        driver()->cuKernelGetLibrary(&library, function);
        driver()->cuKernelGetFunction(loaded, function);
    }
    if (driver()->cuFuncGetModule(module, *loaded)) *module = NULL;

    const handle handles[] = {function, library, *module};
    struct image *image = NULL;
    recorder_lock();
    for (size_t i = 0; i < COUNT(handles) && !(image && image->bytes); i++)
        image = handles[i] ? map_get(&images_by_handle, (uintptr_t)handles[i]) : NULL;
    /* A graph's node has a handle that the driver made for itself. */
    const struct kernel *kernel = kernel_row(launch->kernel);
    if (!(image && image->bytes) && kernel) image = map_get(&images_by_name, kernel->name);
    recorder_unlock();
    return image && image->bytes ? image : NULL;
}

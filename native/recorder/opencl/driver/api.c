#include "opencl/driver/api.h"

#include <pthread.h>

#include "intercept/intercept.h"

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
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_functions);
    return complete;
}

/* Calls Python back as soon as a kernel faults: the program may then be aborted, or may handle the error and go on. */
#include <unistd.h>

#include "cuda/checks/pytorch/pytorch.h"

enum { MILLISECONDS_TO_FINISH = 5000 };

static void (*_Atomic waiting)(void);
static _Atomic int running;

AFTER_FORK(forget_callback) {
    waiting = NULL;
    running = 0;
}

static void *call_back(void *callback) {
    pthread_detach(pthread_self());
    ((void (*)(void))callback)();
    running--;
    return NULL;
}

/* The callback needs the GIL, which the thread that met the fault may hold or be waited for by. */
void start_fault_callback(void) {
    pthread_t thread;
    running++;
    void (*callback)(void) = __atomic_exchange_n(&waiting, NULL, __ATOMIC_SEQ_CST);
    if (!callback || !start_thread(&thread, call_back, callback)) running--;
}

EXPORT void firstfault_on_kernel_fault(void (*callback)(void)) {
    waiting = callback;
    for (int waited = 0; !callback && running && waited < MILLISECONDS_TO_FINISH; waited++) usleep(1000);
}

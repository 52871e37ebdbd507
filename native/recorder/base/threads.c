/* The recorder's lock, its own threads, and what happens at a fork. */
#include <signal.h>
#include <sys/syscall.h>

#include "base/recorder.h"

extern void (*const __start_firstfault_after_fork[])(void) __attribute__((visibility("hidden")));
extern void (*const __stop_firstfault_after_fork[])(void) __attribute__((visibility("hidden")));

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static THREAD_LOCAL uint32_t cached_thread_id;

static void reset_in_child(void) {
    for (void (*const *at)(void) = __start_firstfault_after_fork; at < __stop_firstfault_after_fork; at++) (*at)();
    cached_thread_id = 0;
    recorder_unlock();
}

/* No sooner than needed: we allocate while locked, so a fork must take our lock before an allocator's. */
static void handle_forks(void) { pthread_atfork(recorder_lock, recorder_unlock, reset_in_child); }

void recorder_lock(void) {
    ONCE(handle_forks);
    pthread_mutex_lock(&lock);
}

void recorder_unlock(void) { pthread_mutex_unlock(&lock); }

bool recorder_lock_within(int milliseconds) {
    for (int tries = milliseconds * 10; pthread_mutex_trylock(&lock); usleep(100))
        if (!tries--) return false;
    return true;
}

uint32_t thread_id(void) {
    if (!cached_thread_id) cached_thread_id = syscall(SYS_gettid);
    return cached_thread_id;
}

bool start_thread(pthread_t *thread, void *(*work)(void *), void *argument) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    bool started = pthread_create(thread, NULL, work, argument) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return started;
}

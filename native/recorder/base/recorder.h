/* The recorder, which `firstfault run` preloads into every process of a job.
 * docs/development/recorder.md has its layers, and the rules for all code in it. */
#pragma once

/* The standard headers that most files need, which they do not repeat. */
#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define EXPORT __attribute__((visibility("default")))
#define COUNT(array) (sizeof(array) / sizeof *(array))
/* A preloaded library's thread-local data needs no allocation and no call to reach. */
#define THREAD_LOCAL __thread __attribute__((tls_model("initial-exec")))

/* Calls a function the first time that any thread gets here. Later passes cost one load. */
#define ONCE(function) \
    do { \
        static pthread_once_t once = PTHREAD_ONCE_INIT; \
        static _Atomic bool done; \
        if (!done) pthread_once(&once, function), done = true; \
    } while (0)

/* Defines a function that resets its file's state in a forked child. It runs with the recorder locked. */
#define AFTER_FORK(name) \
    static void name(void); \
    static void (*const name##_entry)(void) __attribute__((used, section("firstfault_after_fork"))) = name; \
    static void name(void)

/* Creates this process's folder on first use. False if nothing can be recorded. Call it unlocked. */
bool recorder_start(void);

/* The run folder, or NULL outside `firstfault run`. */
const char *run_folder(void);

/* For recorder_start alone. */
bool make_process_folder(void);
/* Writes the path of a file in this process's folder into a buffer of PATH_MAX bytes. */
bool process_file(char *path, const char *name);

/* The global rank that a launcher gave this process, or -1. */
int launcher_rank(void);

void recorder_lock(void);
void recorder_unlock(void);
/* For a signal handler, whose own thread may hold the lock. False if it stays taken. */
bool recorder_lock_within(int milliseconds);

/* Nanoseconds of Unix time. */
uint64_t now(void);

uint32_t thread_id(void);
/* Starts a thread with every signal blocked, so that the program's signals keep going to its own threads. */
bool start_thread(pthread_t *thread, void *(*work)(void *), void *argument);

/* Tells the verdict what went unwatched, once for each text. Call it unlocked. */
void report_unwatched(const char *what);

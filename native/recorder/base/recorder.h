/* The recorder, which `firstfault run` preloads into every process of a job.
 *
 * Rules for all code in this library:
 *  - It records; Python interprets afterwards.
 *  - It links only libc. Drivers and the Python runtime are looked up at run time.
 *  - It prints nothing, and a failure of ours never reaches the program: call report_unwatched and go on.
 *  - A process that touches no GPU API pays nothing and leaves no folder.
 *  - Records go to shared file mappings (table.h), so an abort loses nothing. Every table is bounded.
 *  - One lock guards all tables and maps. Never hold it across a call into a driver.
 *  - Never take Python's GIL, and never hook dlopen, whose search path depends on its caller.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define EXPORT __attribute__((visibility("default")))
#define COUNT(array) (sizeof(array) / sizeof *(array))
/* A preloaded library's thread-local data needs no allocation and no call to reach. */
#define THREAD_LOCAL __thread __attribute__((tls_model("initial-exec")))

/* Creates this process's folder on first use. False if nothing can be recorded. Call it unlocked. */
bool recorder_start(void);

/* The run folder, or NULL outside `firstfault run`. */
const char *run_folder(void);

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

/* Tells the verdict what went unwatched, once for each text. Call it unlocked. */
void report_unwatched(const char *what);

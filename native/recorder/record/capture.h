/* Which launches to capture, as capsules/request.py asks, and where their files go. Call everything here unlocked.
 *
 * With `capture_mode` on, an API's launch hook does this:
 *     if (capture_wanted(launch) && capture_fits(launch, bytes)) {
 *         number = capture_open(launch, bytes); capture_write(number, ...); capture_set(number, CAPTURE_RUNNING);
 *         launch it, wait, capture_timed(...); capture_set(number, how it ended);
 *     }
 * A hook that outlives a fault may hold the bytes in memory, and open a capture only once it knows how the launch
 * ended.
 */
#pragma once

#include "record/records.h"

enum capture_mode { CAPTURE_OFF, CAPTURE_FAULTING, CAPTURE_FIRST, CAPTURE_SAMPLE, CAPTURE_REPEAT, CAPTURE_SERIAL };
extern enum capture_mode capture_mode;
/* Sets `capture_mode`, and says whether it is on. */
bool capture_enabled(void);

enum capture_state {
    CAPTURE_WRITING = 1,
    CAPTURE_RUNNING,
    CAPTURE_PASSED, /* this deletes the capture, unless capture_keeps_passed() */
    CAPTURE_FAULTED,
    CAPTURE_DIFFERED,
    CAPTURE_TOO_LARGE,
    CAPTURE_SKIPPED,
};

/* Ask once for each numbered launch: it counts samples. Always false in the mode SERIAL. */
bool capture_wanted(const struct launch *launch);
/* The same question with nothing counted, for a launch that has its kernel, sizes and number. */
bool capture_might_want(const struct launch *launch);

/* Whether a capture of this size is within the limit. If not, the verdict is told. */
bool capture_fits(const struct launch *launch, uint64_t bytes);
/* How many bytes the next capture may have. */
uint64_t capture_room(void);

/* Tells the verdict why a wanted launch was not captured, once for each kernel and reason. */
void capture_skipped(const struct launch *launch, const char *why);

/* Makes the capture's folder and returns its number, or 0. */
uint32_t capture_open(const struct launch *launch, uint64_t bytes);
/* Writes one file in that folder. After a failure the capture is marked as skipped, and stays so. */
bool capture_write(uint32_t number, const char *name, const void *bytes, size_t size);
void capture_set(uint32_t number, enum capture_state state);
void capture_discard(uint32_t number);
/* Whether the next launch that passes is worth its files. */
bool capture_keeps_passed(void);

/* Notes how long a launch ran, for the warning about watchdogs. */
void capture_timed(const struct launch *launch, uint64_t nanoseconds);
/* In the mode REPEAT, a timed launch counts as compared with itself unless this follows. */
void capture_not_compared(const struct launch *launch);

/* compare_results.c: whether two results of one launch differ by more than rounding or the order of their values. */
bool results_differ(const void *first, const void *second, size_t size);

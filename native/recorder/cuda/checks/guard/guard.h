/* `run --guard` on CUDA: what other checks may call. Call everything here unlocked.
 *
 * Each buffer has a zone of a known byte on both sides. A kernel of ours checks the zones of a launch's buffers
 * just before and just after it, in its stream, and writes what it finds to host memory. A zone is never
 * repaired, so a launch is a suspect only if the zone was intact before it and overwritten after.
 */
#pragma once

#include "cuda/checks/check.h"

/* Sends the checks and fills that were waiting for the next launch. */
void flush_guards(void);

bool guard_was_overwritten(void);

/* The buffer or tensor that holds this address, or ends at it. `freed_after_launch` is 0 for a live one. */
bool guarded_buffer_holding(device_pointer address, struct allocation *found);

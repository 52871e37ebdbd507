/* The driver's GPU core dumps, which platforms/cuda/arming.py turns on. */
#pragma once

#include "cuda/checks/check.h"

/* Whether the driver's variables still send dumps through us. The program may have set its own. */
bool dumps_are_ours(void);

/* Whether a kernel is known to have faulted, or the driver has started to dump. Nothing more finishes after that. */
bool context_is_lost(void);
bool dump_is_under_way(void);
/* The driver reports a fault only once it is done with the dump, whether or not it wrote one. */
void note_dump_ended(void);

/* Asks for a dump of the running kernels, which ends them, and waits for it. */
void dump_running_kernels(void);

bool profiler_is_attached(void);

/* For the CUDA interface's `hides`. */
bool hides_dumper(void *library, const char *name, const void *caller);

/* Runs `work` in a thread, since a program may exit with a kernel that never ends. Time spent dumping doesn't count. */
bool finishes_within(int seconds, void *(*work)(void *), void *argument);

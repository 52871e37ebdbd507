/* Tells, before a program starts, whether the recorder will be in it. */
#pragma once

#include "process/journal.h"

/* watch/unhooked.py has the same numbers. */
enum preload_failure { WILL_LOAD, ENVIRONMENT_CLEARED, STATICALLY_LINKED, PRIVILEGED, OTHER_ARCHITECTURE };

/* Why the recorder would not load into `name`. With `search`, a bare name is looked for along PATH.
 * A program that cannot be started at all gives WILL_LOAD. */
enum preload_failure preload_failure_of(const char *name, bool search, char *const environment[]);

/* The options of `firstfault run`, as watch/environment.py passes them. No lock is needed. */
#pragma once

#include <stdbool.h>

/* True with --guard, and with --guard-only. */
bool guard_enabled(void);

/* The KERNEL of --guard-only and of --capture, or NULL. */
const char *guard_only_kernel(void);
const char *capture_kernel(void);

/* The limit of --hang-after, or 0. */
long long hang_milliseconds(void);

/* Whether `name`, as a user gives it, is this symbol or its bare function name. Remember the answer for each kernel. */
bool names_kernel(const char *name, const char *symbol);

/* Whether this kernel's launches are to be checked by the guards. */
static inline bool guard_covers(const char *symbol) {
    return guard_enabled() && (!guard_only_kernel() || names_kernel(guard_only_kernel(), symbol));
}

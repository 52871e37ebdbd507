/* How an API's hooks reach its checks. Each API has its own `struct check`, and its own CHECKS: the enabled ones. */
#pragma once

#include "intercept/intercept.h"

enum { MOST_CHECKS = 15 };

/* Runs the next statement with `check` as each enabled check that has this callback, in the list's order. */
#define EACH_CHECK(callback) \
    for (const struct check *const *at = CHECKS, *check; (check = *at); at++) \
        if (check->callback)

/* Defines enable_checks, which fills CHECKS from the list. It also runs at start-up, before the program can clear
 * its environment. A check with no `enabled` is always on. */
#define LIST_CHECKS(...) \
    static void select_checks(void) { \
        static const struct check *const all[] = {__VA_ARGS__}; \
        _Static_assert(COUNT(all) <= MOST_CHECKS, "CHECKS has room"); \
        for (size_t i = 0, count = 0; i < COUNT(all); i++) \
            if (!all[i]->enabled || all[i]->enabled()) CHECKS[count++] = all[i]; \
    } \
    __attribute__((constructor)) static void enable_checks(void) { ONCE(select_checks); }

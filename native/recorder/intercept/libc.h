/* For hooks that stand in front of libc's own functions. */
#pragma once

#include "base/recorder.h"
#include "base/symbols.h"

/* Declares the definition that ours hides. It is found at start-up, since dlsym is not safe everywhere. */
#define HIDES(name) HIDES_VERSION(name, NULL)
#define HIDES_VERSION(name, version)                                     \
    static __typeof__(name) *hidden_##name;                              \
    __attribute__((constructor)) static void find_##name(void) {         \
        hidden_##name = (__typeof__(name) *)lookup_next(#name, version); \
    }

/* Another library's constructor can call us before ours have run. */
#define NEXT(name) (hidden_##name ? hidden_##name : (find_##name(), hidden_##name))

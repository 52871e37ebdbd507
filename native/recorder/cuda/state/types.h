/* A kernel's argument types, from its demangled name. Call everything here unlocked. */
#pragma once

#include "cuda/state/kernels.h"

enum element { NOT_FLOAT, HALF, BRAIN_HALF, FLOAT, DOUBLE };

struct typing {
    bool is_complete; /* no argument can hide floating-point values */
    struct declared {
        enum element element;
        bool is_pointer, is_constant;
    } arguments[];
};

/* NULL if the name has no types. It lives as long as the process. */
const struct typing *typing_of(const struct signature *signature);

/* --numerics for CUDA C++ kernels, whose argument types are in their names. Each such launch is waited for, and its
 * floating-point buffers are read before and after it. Call everything here unlocked. */
#pragma once

#include "cuda/checks/check.h"

enum element { NOT_FLOAT, HALF, BRAIN_HALF, FLOAT, DOUBLE };

struct typing {
    bool is_complete; /* no argument can hide floating-point values */
    struct declared {
        enum element element;
        bool is_pointer, is_constant;
    } arguments[];
};

/* types.c: NULL if the name has no types. It lives as long as the process. */
const struct typing *typing_of(const struct signature *signature);

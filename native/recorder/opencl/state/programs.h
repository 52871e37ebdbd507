/* Builds, with their sources, options and logs. */
#pragma once

#include "opencl/state/calls.h"

enum { MOST_DEVICES = 64 };

struct ocl_build {
    handle program, devices[MOST_DEVICES + 1];
    const char *options;
    uint64_t source;
    bool asked_for_names;
};

/* Saves a source in the process's folder, and returns its hash. */
uint64_t ocl_store_source(const char *source);
void ocl_record_build(const struct call *call, const struct ocl_build *build, int result);
/* The program's own options, if its last build had ours added. Otherwise NULL. */
const char *ocl_options_as_given(handle program);
/* The row of the program's last build, or 0. Call it locked. */
uint32_t ocl_build_of(handle program, bool *has_source);

/* What the recorder does for the Python code in platforms/pytorch/inside/failures, which calls these through ctypes. */
#pragma once

#include "cuda/checks/check.h"

/* Starts recording autograd's nodes, given the path of libtorch_cpu.so. */
EXPORT void firstfault_follow_autograd(const char *library);

/* Has `callback` run once, on a new thread, when a kernel faults. NULL cancels it, or waits for it if it has begun. */
EXPORT void firstfault_on_kernel_fault(void (*callback)(void));

void start_fault_callback(void);

/* Loaded modules and libraries, and which of them each function handle came from. Call these locked. */
#pragma once

#include "base/table.h"
#include "cuda/driver/driver.h"

enum handle_kind { UNKNOWN_HANDLE, FUNCTION_HANDLE, KERNEL_HANDLE };

void add_module(handle loaded, const char *architectures);
void forget_module(handle loaded);
/* Notes a handle that was got from `source`. True if it now stands for something new. */
bool add_derived_handle(handle derived, handle source, const char *name, enum handle_kind kind);

/* The name that the program looked this handle up by, or 0, and what that call makes. */
text_id name_at_lookup(handle function);
enum handle_kind kind_at_lookup(handle function);
/* The architectures that its module was built for, as in "sm_80 compute_80", or 0. */
text_id architectures_of(handle function);

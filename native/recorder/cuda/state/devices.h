#pragma once

#include "cuda/driver/driver.h"

/* The current context's device, or -1. */
int current_device(void);
void note_free_memory(int device);

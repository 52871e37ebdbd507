#pragma once

#include <stdbool.h>

/* Whether torch.distributed's collectives are recorded where they are made, above NCCL. */
bool c10d_is_watched(void);

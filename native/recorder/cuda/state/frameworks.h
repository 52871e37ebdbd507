#pragma once

#include "base/recorder.h"

/* Whether PyTorch or CuPy is loaded. Their pools hide where a buffer ends, and they are traced in Python. */
bool has_framework(void);

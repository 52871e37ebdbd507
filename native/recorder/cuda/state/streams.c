#include "cuda/state/streams.h"

_Atomic int open_captures;

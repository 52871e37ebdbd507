"""Record what explains a failure: the bad index, the step, a kernel's arguments, the lines behind compiled code."""

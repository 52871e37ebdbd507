"""The folders and variables that the two sides agree on. Apart from `record`, which takes 10 ms to import."""

FOLDER = "numerics"
CAPSULES = "capsules"

RUN_VARIABLE = "FIRSTFAULT_RUN"
CHECKS_VARIABLE = "FIRSTFAULT_TORCH_CHECKS"  # "numerics", "against", or both with a comma
STEPS_VARIABLE = "FIRSTFAULT_TORCH_STEPS"  # "FIRST:LAST": trace from the one step, and end the program after the other

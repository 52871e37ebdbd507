"""The folder and variable names shared with the watcher. They are apart from `record`, which is slow to import."""

FOLDER = "numerics"
CAPSULES = "capsules"

RUN_VARIABLE = "FIRSTFAULT_RUN"
CHECKS_VARIABLE = "FIRSTFAULT_TORCH_CHECKS"  # "numerics", "against", or both with a comma
STEPS_VARIABLE = "FIRSTFAULT_TORCH_STEPS"  # "FIRST:LAST": trace from the one step, and end the program after the other

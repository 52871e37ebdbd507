"""Tell the recorder which launches to capture. native/recorder/record/capture.c reads these variables.

A launch is never named by an address or by its exact number, which differ between runs. It is named by its kernel,
and known by how it ends.
"""

from enum import IntEnum

from msgspec import Struct

from firstfault.model.fault import Dim3

DEFAULT_LIMIT = 4 << 30  # bytes, of one capsule or of all of a run's samples
LIMIT_FLAG = "--capsule-limit"
PLAN_VARIABLE = "FIRSTFAULT_CAPTURE_PLAN"


class Mode(IntEnum):
    FAULTING = 1  # save each launch that matches before it runs, and keep the first that faults
    FIRST = 2  # keep the first that matches
    SAMPLE = 3  # keep the first few of each kernel and shape
    TWICE = 4  # run each launch twice on the same inputs, and keep the first that disagrees with itself
    SERIAL = 5  # keep nothing, and let each launch finish before the program goes on


class Request(Struct, kw_only=True):
    """The kernel, if only one is wanted, is the run's `Settings.capture`. On its own, that means the mode FAULTING."""

    mode: Mode
    block: Dim3 | None = None
    after: int = 0  # launches of any kernel to let pass first, which only saves time
    until: int = 0  # the number of the last launch that is wanted, or 0
    samples: int = 1  # of each kernel and shape
    limit: int = DEFAULT_LIMIT

    def variables(self) -> dict[str, str]:
        numbers = (int(self.mode), self.after, self.samples, self.limit, *(self.block or (0, 0, 0)), self.until)
        return {PLAN_VARIABLE: " ".join(map(str, numbers))}

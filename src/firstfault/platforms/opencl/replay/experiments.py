"""Run variants of one launch, on Oclgrind and on the device, within one deadline."""

import time
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from firstfault.capsules.agreement import Likeness, agreement
from firstfault.capsules.format import Capsule
from firstfault.capsules.variants import variant
from firstfault.platforms.api import CannotReplay, Replayed
from firstfault.platforms.opencl.replay import oclgrind, running
from firstfault.platforms.opencl.replay.packing import SOURCE

# Oclgrind runs work-items in the order of their ids, so mirroring the ids swaps every pair of unordered accesses.
_MIRRORED_IDS = b"""\
#define get_local_id(d) (get_local_size(d) - 1 - get_local_id(d))
#define get_group_id(d) (get_num_groups(d) - 1 - get_group_id(d))
#define get_global_id(d) (2 * get_global_offset(d) + get_global_size(d) - 1 - get_global_id(d))
"""


class Experiments:
    def __init__(self, capsule: Capsule, device: str | None, scratch: Path, deadline: float) -> None:
        self.capsule, self.device, self.scratch, self._deadline = capsule, device, scratch, deadline

    @property
    def left(self) -> float:
        return max(self._deadline - time.monotonic(), 0)

    @cached_property
    def source(self) -> bytes:
        return self.capsule.file(SOURCE).read_bytes()

    @cached_property
    def reversed(self) -> Capsule:
        return variant(self.capsule, self.scratch, {SOURCE: _MIRRORED_IDS + self.source})

    def simulate(self, checks: Mapping[str, str], *, options: str = "", ends_only: bool) -> oclgrind.Simulation:
        # A fifth of the time is kept for showing what was reported.
        checks = {**checks, **(oclgrind.ENDS_ONLY if ends_only else {})}
        return oclgrind.simulate(self.capsule, checks, options, self.scratch, 0.8 * self.left)

    def depends_on_order(self, result: Path, *, ends_only: bool = False) -> bool | None:
        """Return whether the work-items give another result in reverse order, or None if that was not learnt."""
        run = oclgrind.simulate(self.reversed, oclgrind.ENDS_ONLY if ends_only else {}, "", self.scratch, self.left)
        return agreement(self.capsule, result, run.result).likeness is Likeness.DIFFERENT if run.result else None

    def replay(self, capsule: Capsule, *flags: str, device: str | None = None, repeat: int = 1) -> Replayed | None:
        """Run it on a real device, with never-written bytes zeroed as Oclgrind's are."""
        with suppress(CannotReplay):
            flags = ("--unwritten=0", *flags)
            return running.replay(capsule, device or self.device, repeat, self.scratch, self.left, flags)
        return None

    def on_device(self, capsule: Capsule, *flags: str) -> Path | None:
        run = self.replay(capsule, *flags)
        return run.outputs[0] if run and run.outputs else None

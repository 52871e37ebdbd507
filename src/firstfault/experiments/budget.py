"""Limits on the trials: how many, how long and where. Unlike the design, they may change on `--resume`."""

import math

from msgspec import Struct
from msgspec.structs import asdict, replace

from firstfault.experiments.design import Design
from firstfault.experiments.record import Record
from firstfault.experiments.scheduler import DEFAULT_BUDGET_SECONDS
from firstfault.model.errors import InputError
from firstfault.runfolder.settings import Settings

_FILE = "effort.json"
_MOST_JOBS = 256


class Effort(Struct, kw_only=True):
    trials: int | None = None
    timeout: float | None = None
    budget: float | None = None
    jobs: int | None = None
    cluster: str | None = None
    devices: list[str] | None = None  # to compare the launches on
    capsule_limit: int | None = None
    writable: list[str] | None = None  # absolute paths that the reruns really change
    settings: Settings | None = None  # the checks of the run that the diagnosis started from

    @property
    def seconds(self) -> float:
        """The default budget gives way to a number of trials that was asked for."""
        return self.budget or (math.inf if self.trials else DEFAULT_BUDGET_SECONDS)

    def check(self, design: Design) -> None:
        for flag, seconds in (("--timeout", self.timeout), ("--budget", self.budget)):
            if seconds is not None and not 0 < seconds < math.inf:
                raise InputError(f"{flag} needs a number of seconds above 0, not {seconds:g}")
        if self.trials is not None and self.trials < (1 if design.needs_trials else 0):
            raise InputError(f"--trials needs a number above 0, not {self.trials}")
        if self.jobs is not None and not 1 <= self.jobs <= _MOST_JOBS:
            raise InputError(f"--jobs needs a number from 1 to {_MOST_JOBS}, not {self.jobs}")
        if self.jobs and self.cluster is not None:
            raise InputError("--jobs is for this machine; a cluster runs one trial on each worker", fix="drop --jobs")
        if (self.jobs or 1) > 1 and design.shares_state:
            raise InputError(
                "trials at once would disturb each other's --output, --reset or --sequence", fix="drop --jobs"
            )

    def kept_in(self, record: Record) -> "Effort":
        """Merge these options over the saved ones, and save the result."""
        given = {name: value for name, value in asdict(self).items() if value is not None}
        if self.jobs or self.cluster:
            given |= {"jobs": self.jobs, "cluster": self.cluster}
        effort = replace(record.load(_FILE, Effort) or Effort(), **given)
        effort.check(record.design)
        record.save(_FILE, effort)
        return effort

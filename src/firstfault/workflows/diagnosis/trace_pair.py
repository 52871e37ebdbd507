"""`diagnose --reference`: trace one run of the program and one of the reference, and say where the two part."""

import os
import shutil
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from firstfault.experiments.isolation.protection import Protection
from firstfault.experiments.parameters import command_of
from firstfault.experiments.record import Record
from firstfault.experiments.running.reference import UNSTEADY
from firstfault.experiments.running.stdin import Stdin
from firstfault.experiments.trial import How, Plan, Trial
from firstfault.experiments.trial_command import trial_command
from firstfault.model.divergence import Reason
from firstfault.model.errors import InputError
from firstfault.model.verdict import Verdict
from firstfault.runfolder.folder import SavedRun
from firstfault.runfolder.settings import Settings
from firstfault.workflows.analysis.compare_runs import has_trace
from firstfault.workflows.diagnosis.locate.reruns import Reruns

_SAVED = "traced.json"
_SHARE_OF_THE_TIME = 0.3  # for each traced run
_CHANCES = 3  # traced runs of the program, for a wrong result that comes and goes


def results_differ(trials: Sequence[Trial]) -> bool:
    """Return whether a result was wrong, or the reference differed from its own rerun."""
    return any(
        trial.inconclusive == UNSTEADY or any(one.how is How.WRONG for one in trial.failures) for trial in trials
    )


@dataclass
class TracedPair:
    record: Record
    protection: Protection
    stdin: Stdin
    deadline: float  # on the monotonic clock
    say: Callable[[str], None]
    verdict: Verdict | None = None
    _reference: SavedRun | None = None
    _program: SavedRun | None = None
    _untraceable: bool = False

    @property
    def explains(self) -> bool:
        """Whether the cause is found. Another result from equal inputs may yet be an overrun, for guards to show."""
        found = self.verdict.divergence if self.verdict and self.verdict.fault else None
        return found is not None and (
            found.reason is not Reason.RESULT or (found.distance or 0) <= (found.allowed or 0)
        )

    def compare(self, plan: Plan, *, known_to_differ: bool) -> None:
        """Trace and compare, unless that has already found a fault. The working folder must be the design's."""
        self.verdict = self.verdict or self.record.load(_SAVED, Verdict)
        for chance in range(_CHANCES if known_to_differ else 1):
            if (self.verdict and self.verdict.fault) or not self._trace(plan, again=chance > 0):
                return
            assert self._reference and self._program
            from firstfault.comparison.traces.runs import compare_traces

            try:
                self.verdict = compare_traces([self._reference], [self._program], results_differ=known_to_differ)
            except InputError:  # the trials' verdict stands without it
                return
            self.record.save(_SAVED, self.verdict)
            if (found := self.verdict.divergence) and found.identical < found.compared:
                return  # they differ by rounding, and would again

    def _trace(self, plan: Plan, *, again: bool) -> bool:
        design = self.record.design
        if not self._untraceable and (again or self._program is None):
            self.say("tracing the program")
            with trial_command(design, plan, dict(os.environ), self.protection.scratch) as trial:
                self._program = self._run("program", trial.command, trial.variables)
        if not self._untraceable and self._reference is None:
            self.say("tracing the reference")
            command = command_of(design.reference or "", plan.values)
            self._reference = self._run("reference", command, design.variables(plan.values))
        return not self._untraceable

    def _run(self, name: str, command: list[str], variables: dict[str, str]) -> SavedRun:
        folder = self.record.path.absolute() / f"traced-{name}"
        folder.mkdir(mode=0o700, exist_ok=True)
        seconds = max(_SHARE_OF_THE_TIME * (self.deadline - time.monotonic()), 0.01)
        reruns = Reruns(self.protection, self.stdin, folder)
        run = reruns.watch(
            command, Settings(trace=True, variables=variables), folder / "run", round(seconds, 1) or seconds
        )
        if not has_trace(run):
            self._untraceable = True
            shutil.rmtree(folder, ignore_errors=True)
        return run

"""Schedule the watched runs of `locate`, each with a share of the remaining time."""

import itertools
import shutil
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from firstfault.capsules.format import Capsule
from firstfault.capsules.request import DEFAULT_LIMIT, Mode, Request
from firstfault.capsules.taken import State, Taken, recordings, taken_in
from firstfault.children import kill_tree
from firstfault.model.cause import Outcome
from firstfault.model.fault import Step
from firstfault.model.verdict import Verdict
from firstfault.platforms import registry
from firstfault.runfolder.folder import SavedRun
from firstfault.runfolder.process_tree import Tree
from firstfault.runfolder.settings import Settings
from firstfault.watch.threads import in_background
from firstfault.workflows.analysis.run import judge_run
from firstfault.workflows.diagnosis.locate.reruns import Reruns
from firstfault.workflows.replay.pack import pack, replayer_of
from firstfault.workflows.replay.trials import Replay

_SHORTEST_STEP = 1.0  # seconds
_POLL_SECONDS = 0.25
# A run that is made to wait for each launch can deadlock, so it gets only so many times the first run's length.
_SLOWDOWN, _LEAST_PATIENCE = 20, 30.0
_HANG_SECONDS = 20.0
_EVERY_LAUNCH = 1 << 14
_DONE = (State.FAULTED, State.DISAGREED)


@dataclass(kw_only=True)
class Plan:
    folder: Path  # new, for the runs and the capsule
    reruns: Reruns
    deadline: float  # on the monotonic clock
    timeout: float | None = None  # of one plain run
    devices: list[str] = field(default_factory=list)
    chances: int = 1  # runs to watch, for a failure that comes and goes
    survey: bool = True  # whether to go on if they all pass
    settings: Settings = field(default_factory=Settings)  # of the first run
    known_to_fail: bool = False  # though the watched run may pass
    has_budget: bool = False  # the user chose the time to spend
    capsule_limit: int = DEFAULT_LIMIT
    variables: dict[str, str] = field(default_factory=dict)
    say: Callable[[str], None] = lambda line: None


class Watched(NamedTuple):
    run: SavedRun
    verdict: Verdict


class Session:
    def __init__(self, command: list[str], plan: Plan) -> None:
        self.command, self.plan = command, plan
        self.folder = plan.folder.absolute()
        self.scratch = self.folder / "scratch"
        self.scratch.mkdir(mode=0o700, parents=True)
        self.not_checked: list[str] = []
        self.next_steps: list[Step] = []
        self.ruled_out: list[str] = []
        self.passed: list[str] = []  # the checks that the failing launch passed alone
        self.first_seconds = self.rerun_seconds = 0.0  # later runs find their kernels compiled
        self.launches = self.last_launch = 0  # of the first run: in all, and in its busiest process
        self.has_failed = plan.known_to_fail
        self.works: dict[tuple[str, int], Replay] = {}  # by symbol and number
        self._numbers = itertools.count(1)
        self._runs = 0
        self._variables: dict[str, str] = {}
        for platform in registry.PLATFORMS:
            self._variables |= {name: v.format(scratch=self.scratch) for name, v in platform.capture_variables.items()}
        self._variables |= plan.variables

    @property
    def is_thorough(self) -> bool:
        """Whether to spend the whole budget on checks."""
        return self.has_failed or self.plan.has_budget

    def left(self, share: float = 1) -> float:
        return max(share * (self.plan.deadline - time.monotonic()), 0.01)

    def start(self, step: str, *, needs: float = 0) -> bool:
        """Show the step, or note that the budget does not reach it."""
        if self.left() < max(needs, _SHORTEST_STEP):
            self.out_of_time(step)
            return False
        self.plan.say(step)
        return True

    def out_of_time(self, step: str) -> None:
        self.not_checked.append(f"the budget ran out before {step}")
        self.next_steps.append(Step("For the steps that were left, give `firstfault diagnose` a larger --budget."))

    def begin(self) -> Watched:
        self.plan.say("watching one run")
        # A fault that takes longer to reach leaves no time to capture it.
        first = self._until_it_fails(self.watch(self.plan.settings, self.plan.timeout or self.left(0.5)))
        self.first_seconds = self.rerun_seconds
        counts = {recording.folder: recording.launch_count for recording in recordings(first.run.path)}.values()
        self.launches, self.last_launch = sum(counts), max(counts, default=0)
        passed = first.verdict.outcome is Outcome.CLEAN or (first.run.timed_out_after and not first.verdict.fault)
        self.has_failed |= not passed
        return first

    def _until_it_fails(self, seen: Watched) -> Watched:
        end = time.monotonic() + self.left(0.5)
        for chance in range(1, self.plan.chances if Tree(seen.run.path).device_users else 1):
            if seen.verdict.fault or seen.run.exit_status != 0 or time.monotonic() > end:
                break
            if chance == 1:
                self.plan.say(f"it passed; watching up to {self.plan.chances:,} runs, for one that fails")
            self.discard(seen.run)
            seen = self.watch(self.plan.settings, self.plan.timeout or self.left(0.5))
        return seen

    def with_guards(self, first: Watched) -> Watched | None:
        if first.run.settings.guard and not first.run.settings.guard_only:
            return first
        if not self.start("running with guard zones round every buffer"):
            return None
        timeout = self.patience(0.45)
        hang_after = round(min(timeout / 3, _HANG_SECONDS), 1) if _had_stalled(first.run) else None
        return self.watch(Settings(guard=True, hang_after=first.run.settings.hang_after or hang_after or None), timeout)

    def patience(self, share: float) -> float:
        return min(self.left(share), max(_SLOWDOWN * self.first_seconds, _LEAST_PATIENCE))

    def watch(self, settings: Settings, timeout: float) -> Watched:
        run = self._record(settings, timeout, lambda folder: None)
        self.rerun_seconds = (run.ended or run.started) - run.started
        return Watched(run, judge_run(run))

    def watch_as(self, name: str, settings: Settings, timeout: float) -> Verdict:
        """Keep the run under this name, and leave out the variables that only a capture needs."""
        settings = replace(settings, variables=self.plan.variables | settings.variables)
        return judge_run(self.plan.reruns.watch(self.command, settings, self.folder / name, timeout))

    def capture(self, settings: Settings, request: Request, timeout: float) -> tuple[SavedRun, list[Taken]]:
        """The program is ended once it has given what was wanted."""
        request.limit = self.plan.capsule_limit
        ended = threading.Event()

        def is_enough(taken: Taken) -> bool:
            if request.mode is Mode.SAMPLE:
                return (
                    taken.row.state == State.PASSED
                    and taken.row.launch == request.until
                    and self.launches == self.last_launch
                )
            return taken.row.state in _DONE or (taken.row.state == State.PASSED and request.mode is Mode.FIRST)

        def end_when_captured(folder: Path) -> None:
            while not ended.wait(_POLL_SECONDS):
                if any(map(is_enough, taken_in(folder))) and not ended.wait(_POLL_SECONDS):
                    kill_tree(None, folder)

        try:
            run = self._record(replace(settings, variables=request.variables()), timeout, end_when_captured)
        finally:
            ended.set()
        return run, taken_in(run.path)

    def capture_launches(self, first: int, last: int) -> list[Taken]:
        """Capture the launches with these numbers, in a run with guards, which marks never-written bytes."""
        request = Request(mode=Mode.SAMPLE, after=first - 1, until=last, samples=_EVERY_LAUNCH)
        _, found = self.capture(Settings(guard=True, dump=False), request, self.patience(0.4))
        return [taken for taken in found if taken.is_complete]

    def work_on(self, launch: Taken | Capsule) -> Replay:
        capsule = pack(launch, self.scratch / f"launch-{next(self._numbers)}") if isinstance(launch, Taken) else launch
        replayer = replayer_of(capsule.kind)
        assert replayer is not None
        work = Replay(capsule, replayer, self.scratch, has_failed=self.has_failed)
        if isinstance(launch, Taken):
            self.works[launch.symbol, launch.row.launch] = work
        return work

    def _record(self, settings: Settings, timeout: float, meanwhile: Callable[[Path], None]) -> SavedRun:
        self._runs += 1
        # Only a run that the verdict may cite is kept.
        folder = (self.scratch if settings.variables else self.folder) / f"run-{self._runs}"
        return self.plan.reruns.watch(
            self.command,
            replace(settings, variables=self._variables | settings.variables),
            folder,
            timeout=round(timeout, 1) or timeout,
            on_start=lambda _: in_background(lambda: meanwhile(folder)),
        )

    def discard(self, run: SavedRun) -> None:
        shutil.rmtree(run.path, ignore_errors=True)


def _had_stalled(run: SavedRun) -> bool:
    """Whether it ran out of time with no launch made in the second half of it."""
    last = max((recording.launches[-1].time for recording in recordings(run.path) if recording.launches), default=0)
    return run.timed_out_after is not None and last / 1e9 < run.started + run.timed_out_after / 2

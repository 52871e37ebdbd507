"""Run the trials that the searches request, within the budget, and save each as it ends."""

import math
import random
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Protocol

from firstfault.experiments.running.places import TrialHost
from firstfault.experiments.running.runner import Limits
from firstfault.experiments.trial import Plan, Trial
from firstfault.model.cause import Word

DEFAULT_BUDGET_SECONDS = 600
PATIENCE_SECONDS = 60  # a search that has taken longer settles for a rougher answer
_INCONCLUSIVE_IN_A_ROW, _WHEN_SLOW = 20, 3
# With no --timeout, a run has hung if it takes this many times as long as any that passed, and this many seconds.
_HUNG_AT_SAME_SETTING, _HUNG_AT_ANOTHER = (20, 10), (100, 30)


class Stop(Word):
    BUDGET = "the budget ran out"
    INTERRUPTED = "it was interrupted"
    INCONCLUSIVE = "the trials were inconclusive"
    NO_WORKER = "no worker is left"
    DEVICE = "the device stopped answering correctly"


class Progress(Protocol):
    def say(self, step: str) -> None: ...

    def update(self, describe: Callable[[], str]) -> None:
        """Show the current estimate, if it is time to."""


class Scheduler:
    def __init__(
        self,
        place: TrialHost,
        *,
        trials: list[Trial],
        file: Callable[[Trial], Stop | None],
        progress: Progress,
        deadline: float,
        timeout: float | None = None,
        seed: int | None = None,
    ) -> None:
        """`file` takes each trial as it ends, and may stop the rest. `deadline` is on the monotonic clock."""
        self.place, self.trials = place, trials
        self.rng = random.Random(seed)
        self.patience: float = PATIENCE_SECONDS
        self.stopped: Stop | None = None
        self.estimate: Callable[[], str] = str
        self._file, self._progress, self._deadline, self._timeout = file, progress, deadline, timeout
        self._began = time.monotonic()
        self._inconclusive = 0
        self._slowest: dict[str, float] = {}  # by setting, of the runs that passed
        for trial in trials:
            self._time(trial)

    def begin(self, step: str) -> None:
        self._began, self.estimate = time.monotonic(), str
        if not self.stopped:
            self._progress.say(step)

    def expect(self, seconds: float) -> None:
        """A run has passed within this time, so the first trial can be told from a hang too."""
        self._slowest = self._slowest or {_setting(Plan()): seconds}

    @property
    def hurried(self) -> bool:
        return time.monotonic() - self._began > self.patience

    def run(self, plans: Sequence[Plan]) -> None:
        """Start them in this order, and return when all have ended or the scheduler has stopped."""
        waiting = list(reversed(plans))
        running: set[Future[Trial]] = set()
        cancelled = threading.Event()
        with ThreadPoolExecutor(self.place.width) as pool:
            try:
                while True:
                    while waiting and len(running) < self.place.width and self._may_go_on():
                        plan = waiting.pop()
                        running.add(pool.submit(self.place.run, plan, self._limits(plan), cancelled))
                    if not running or self.stopped:
                        return
                    ended, running = wait(running, return_when=FIRST_COMPLETED)
                    for future in ended:
                        self._add(future.result())
            finally:
                cancelled.set()

    def _may_go_on(self) -> bool:
        if time.monotonic() >= self._deadline:
            self.stopped = self.stopped or Stop.BUDGET
        return not self.stopped

    def _limits(self, plan: Plan) -> Limits:
        left = self._deadline - time.monotonic()
        if self._timeout is not None:
            return Limits(left, self._timeout, self._timeout)
        if not self._slowest:
            # Nothing says yet how long a run takes. One that hangs must leave time for another.
            left = left if math.isfinite(left) else 3 * DEFAULT_BUDGET_SECONDS
            return Limits(left if self.trials else left / 3)
        same = self._slowest.get(_setting(plan))
        factor, least = _HUNG_AT_ANOTHER if same is None else _HUNG_AT_SAME_SETTING
        return Limits(left, max(factor * (same or max(self._slowest.values())), least))

    def _add(self, trial: Trial) -> None:
        stop = self._file(trial)
        self.trials.append(trial)
        self._time(trial)
        if not trial.lost:
            self._inconclusive = self._inconclusive + 1 if trial.inconclusive else 0
        elif not self.place.workers():
            stop = Stop.NO_WORKER
        if self._inconclusive >= (_WHEN_SLOW if self.hurried else _INCONCLUSIVE_IN_A_ROW) * self.place.width:
            stop = Stop.INCONCLUSIVE
        self.stopped = self.stopped or stop
        self._progress.update(lambda: f"trial {len(self.trials):,}: {self.estimate()}".removesuffix(": "))

    def _time(self, trial: Trial) -> None:
        # A run that fails early says little about how long a whole one takes.
        if trial.passed:
            key = _setting(trial.plan)
            self._slowest[key] = max(self._slowest.get(key, 0), trial.seconds)


def _setting(plan: Plan) -> str:
    return repr((plan.values, plan.watched, plan.order))

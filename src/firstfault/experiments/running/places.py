"""The interface to the machines that run trials, and its local implementation."""

import threading
from collections.abc import Callable
from typing import Protocol, TypeVar

from firstfault.experiments.running.runner import Limits, Runner
from firstfault.experiments.trial import Plan, Trial

Answer = TypeVar("Answer")


class TrialHost(Protocol):
    @property
    def width(self) -> int:
        """How many trials can run at once."""

    def workers(self) -> list[str]:
        """The names that a plan can ask for just now. This machine has none."""

    def run(self, plan: Plan, limits: Limits, cancelled: threading.Event) -> Trial:
        """Called from several threads at once."""

    def call(self, function: Callable[[], Answer], worker: str | None) -> Answer | None:
        """Run a function where a trial ran. None if that worker is gone."""

    def close(self) -> None: ...


class ThisMachine:
    def __init__(self, runner: Runner, jobs: int) -> None:
        self.width = jobs
        self._runner = runner

    def workers(self) -> list[str]:
        return []

    def run(self, plan: Plan, limits: Limits, cancelled: threading.Event) -> Trial:
        return self._runner.run(plan, limits, cancelled)

    def call(self, function: Callable[[], Answer], worker: str | None) -> Answer | None:
        return function()

    def close(self) -> None:
        """The runner's scratch folder is its `Protection`'s to remove."""

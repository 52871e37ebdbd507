"""Run periodic tasks while the program runs: heartbeat, shared copy, size cap and live fault check."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress

from firstfault.runfolder.folder import HEARTBEAT_SECONDS, SavedRun
from firstfault.runfolder.kernel_log import KernelLog
from firstfault.watch.change_detector import ChangeDetector
from firstfault.watch.mirror import Mirror
from firstfault.watch.size_cap import trim
from firstfault.watch.threads import in_background

_TICK_SECONDS = 0.1
_LOOK_SECONDS = 1.0
_FIRST_COPY_SECONDS = 10
_COPY_SECONDS = 300
_SHARE_OF_ONE_CORE = 0.01  # for any one task
_LONGEST_REST_SECONDS = 600

# Called when the folder may show a new fault. Returns whether it does.
OnChange = Callable[[SavedRun], bool]


class _Task:
    def __init__(self, work: Callable[[], object], period: float, first_after: float | None = None) -> None:
        self._work, self._period = work, period
        self.due = time.monotonic() + (period if first_after is None else first_after)

    def do_if_due(self) -> None:
        if time.monotonic() >= self.due:
            began = time.thread_time()
            with suppress(Exception):  # the verdict will meet the same trouble, and report it
                self._work()
            rest = min((time.thread_time() - began) / _SHARE_OF_ONE_CORE, _LONGEST_REST_SECONDS)
            self.due = time.monotonic() + max(self._period, rest)


class PeriodicTasks:
    def __init__(self, run: SavedRun, kernel_log: KernelLog, mirror: Mirror | None, on_change: OnChange | None) -> None:
        self._run, self._kernel_log, self._mirror, self._on_change = run, kernel_log, mirror, on_change
        self._changes = ChangeDetector(run.path)
        self._heartbeat = _Task(self._save, HEARTBEAT_SECONDS, first_after=0)
        self._copy = _Task(mirror.save_all if mirror else lambda: None, _COPY_SECONDS, _FIRST_COPY_SECONDS)
        self._ended = threading.Event()
        self._thread: threading.Thread | None = None

    def start(self) -> None:
        self._thread = in_background(self._attend)

    def stop(self) -> None:
        self._ended.set()
        if self._thread:
            self._thread.join()

    def _attend(self) -> None:
        tasks = [self._heartbeat, self._copy, _Task(lambda: trim(self._run), HEARTBEAT_SECONDS)]
        tasks += [_Task(self._look, _LOOK_SECONDS)] if self._on_change else []
        signals: dict[str, float] = {}
        while not self._ended.wait(_TICK_SECONDS):
            # SIGKILL may follow within a second, and the local disk go with the job.
            if signals != (signals := dict(self._run.signals)):
                self.save_at_once()
            for task in tasks:
                task.do_if_due()

    def _save(self) -> None:
        self._kernel_log.save()
        self._mirror.save_manifest() if self._mirror else self._run.save()

    def _look(self) -> None:
        if self._on_change and self._changes.has_settled() and self._on_change(self._run):
            self.save_at_once()

    def save_at_once(self) -> None:
        self._heartbeat.due = self._copy.due = 0

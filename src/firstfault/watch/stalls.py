"""Notice when the job stands still, take a snapshot before a timeout destroys it, and end the job if asked to."""

import threading
import time
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

from msgspec import Struct

from firstfault.runfolder.folder import SavedRun
from firstfault.runfolder.tables import rows_added
from firstfault.watch.threads import in_background

if TYPE_CHECKING:
    from firstfault.runfolder.snapshot import Snapshot

_POLL_SECONDS = 1.0
_FIRST_SECONDS = 4.0  # of stillness before a snapshot; programs set timeouts as short as 10 s
_BUSY_SECONDS = 30.0  # or before one of a job that uses the CPU, and has no collective waiting
_MOST_BETWEEN, _MOST_BETWEEN_TO_END = 120.0, 8.0  # seconds between snapshots, and with --hang-after
_SLOW_SECONDS = 60.0  # before telling of a wait that may yet end
_SECONDS_AT_A_SIGNAL = 3.0
_SHARE_OF_ONE_CORE = 0.05  # that repeated snapshots may take
_IDLE_CORES = 0.1
_POLLS_TO_RESUME = 3  # ranks that clear up after a timeout also make a call or two
_MOST_NOTICES = 5


class Stall(Struct, kw_only=True):
    """What a snapshot shows."""

    place: Hashable  # equal while the same threads wait at the same lines
    is_stuck: bool  # the waits can never end
    is_urgent: bool  # and that is sure enough to tell at once
    may_end: bool  # they hold up the whole job, and no rank is still working
    native: list[int]  # the processes whose native frames would say more
    tell: Callable[[], None]


class Assessor(Struct):
    has_waiting_ranks: Callable[[SavedRun], bool]
    assess: Callable[[SavedRun, "Snapshot"], Stall | None]


class StallWatcher:
    def __init__(
        self,
        run: SavedRun,
        environment: Mapping[str, str],
        assessor: Assessor,
        *,
        on_saved: Callable[[], None],
        end_job: Callable[[], None],
    ) -> None:
        self._run, self._environment, self._assessor = run, environment, assessor
        self._on_saved, self._end_job = on_saved, end_job
        self._limit = run.settings.hang_after
        self._first = _FIRST_SECONDS if self._limit is None else min(_FIRST_SECONDS, max(self._limit / 2, 0.5))
        self._stopped, self._taking = threading.Event(), threading.Lock()
        self._progress, self._moving_polls = (0, 0), 0
        self._last_progress = self._last_call = time.monotonic()
        self._has_waiting_ranks: bool | None = None
        self._cpu: tuple[float, float] | None = None
        self._told: set[Hashable] = set()
        self._saved: Snapshot | None = None
        self._reset()

    def start(self) -> None:
        in_background(self._attend)

    def stop(self) -> None:
        """Do not wait for a snapshot that is being taken: the job has ended, so it will be dropped."""
        self._stopped.set()

    def before_signal(self) -> None:
        """Take a snapshot now if the job has only just stalled, since the signal will destroy the evidence."""
        is_still = time.monotonic() - self._still_since > 2 * _POLL_SECONDS
        with suppress(Exception):
            is_wanted = (self._saved is None or self._moving_polls > 0) and is_still and self._is_worth_a_snapshot(0)
            if is_wanted and (snapshot := self._take(timeout=_SECONDS_AT_A_SIGNAL)):
                self._save(snapshot)

    def _reset(self) -> None:
        self._still_since = time.monotonic()
        self._due = self._still_since + self._first
        self._seen: tuple[Hashable, float] | None = None  # a stall's place, and since when

    def _attend(self) -> None:
        while not self._stopped.wait(min(_POLL_SECONDS, self._first)):
            with suppress(Exception):  # the verdict will meet the same trouble, and report it
                self._poll()

    def _poll(self) -> None:
        now, before = time.monotonic(), self._progress
        self._progress = calls, _ = self._rows_in("collectives"), self._rows_in("launches")
        if self._progress != before:
            self._last_progress = now
        if calls != before[0]:
            self._last_call, self._has_waiting_ranks = now, None
        elif calls and self._has_waiting_ranks is None and now - self._last_call >= self._first - _POLL_SECONDS:
            self._has_waiting_ranks = self._assessor.has_waiting_ranks(self._run)
        # A rank's kernels are no progress for the ranks that wait for it, as while it evaluates alone.
        if self._progress != before and not self._has_waiting_ranks:
            self._moving_polls, self._cpu = self._moving_polls + 1, None
            self._reset()
            if self._saved and self._moving_polls >= _POLLS_TO_RESUME:
                self._save(None)
        elif now >= self._due - _POLL_SECONDS and not self._run.ended_as_hung:
            is_worth_it = self._is_worth_a_snapshot(now - self._still_since)
            if now >= self._due and is_worth_it:
                self._examine()
            elif now >= self._due:
                self._due = now + self._first

    def _rows_in(self, table: str) -> int:
        total = 0
        for path in self._run.path.glob(f"processes/*/{table}"):
            with suppress(OSError):
                total += rows_added(path) or 0
        return total

    def _is_worth_a_snapshot(self, still_seconds: float) -> bool:
        from firstfault.stacks.proc import cpu_seconds, with_descendants

        before, self._cpu = self._cpu, (time.monotonic(), cpu_seconds(with_descendants(self._roots())))
        is_idle = before is not None and self._cpu[1] - before[1] < _IDLE_CORES * (self._cpu[0] - before[0])
        is_long = still_seconds >= min(_BUSY_SECONDS, self._limit or _BUSY_SECONDS)
        return is_idle or is_long or bool(self._has_waiting_ranks)

    def _roots(self) -> list[int]:
        """A rank whose parent has gone is no longer below the program, and must not be taken to have exited."""
        from firstfault.runfolder.process_tree import Tree
        from firstfault.stacks.proc import variables_of

        recorded = Tree(self._run.path).device_users
        own = [pid for pid in recorded if variables_of(pid).get("FIRSTFAULT_RUN") == str(self._run.path)]
        return [self._run.pid, *own] if self._run.pid else []

    def _examine(self) -> None:
        from firstfault.stacks.take import add_native_frames, keep_native_frames

        began = time.monotonic()
        snapshot = self._take()
        if self._rows_in("collectives") != self._progress[0]:  # so the stacks are older than the record
            return
        if snapshot and self._saved and not self._moving_polls:
            keep_native_frames(self._saved, snapshot)
        stall = self._assess_and_save(snapshot)
        is_new = stall is not None and (self._seen is None or self._seen[0] != stall.place)
        if snapshot and stall and stall.is_stuck and is_new:
            # Pausing a process for its native frames is left until it is known to be stuck.
            add_native_frames(snapshot, stall.native, self._environment)
            stall = self._assess_and_save(snapshot)
        self._seen = None if stall is None else (stall.place, began) if is_new or not self._seen else self._seen
        self._due = time.monotonic() + self._rest_after(time.monotonic() - began)
        if stall and self._seen and not self._stopped.is_set():
            self._act(stall, time.monotonic() - self._seen[1], is_confirmed=not is_new)

    def _assess_and_save(self, snapshot: "Snapshot | None") -> Stall | None:
        if snapshot is None:
            return None
        self._save(snapshot)
        return self._assessor.assess(self._run, snapshot)

    def _rest_after(self, took: float) -> float:
        """Look less often as a stall goes on, and keep to a share of one core unless --hang-after needs more."""
        still, affordable = time.monotonic() - self._still_since, took / _SHARE_OF_ONE_CORE
        if self._limit is None:
            return min(max(still, affordable), _MOST_BETWEEN)
        return min(still, max(_MOST_BETWEEN_TO_END, min(affordable / 4, self._limit / 4)), _MOST_BETWEEN)

    def _act(self, stall: Stall, seconds: float, *, is_confirmed: bool) -> None:
        seconds = min(seconds, time.monotonic() - self._last_progress)
        if self._limit is not None and stall.is_stuck and stall.may_end:
            if is_confirmed and seconds >= self._limit:
                self._run.ended_as_hung = time.time()
                self._end_job()
                return
            self._due = min(self._due, time.monotonic() + self._limit - seconds)
        is_worth_telling = stall.is_urgent or time.monotonic() - self._still_since >= _SLOW_SECONDS
        if is_worth_telling and stall.place not in self._told and len(self._told) < _MOST_NOTICES:
            self._told.add(stall.place)
            stall.tell()

    def _take(self, **options: float) -> "Snapshot | None":
        from firstfault.stacks.take import take_snapshot

        names = self._run.path / "tree.threads"
        snapshot = take_snapshot(self._roots(), self._environment, thread_names=names, **options)
        if snapshot is None or not snapshot.processes or self._stopped.is_set():
            return None
        snapshot.roots = snapshot.roots[:1]
        snapshot.still_since = time.time() - (time.monotonic() - self._still_since)
        return snapshot

    def _save(self, snapshot: "Snapshot | None") -> None:
        from firstfault.runfolder.snapshot import SNAPSHOT, save_snapshot

        with self._taking:
            if self._stopped.is_set() or (snapshot and self._is_being_torn_down()):
                return
            self._saved, self._moving_polls = snapshot, 0
            if snapshot:
                save_snapshot(snapshot, self._run.path / SNAPSHOT)
            else:
                (self._run.path / SNAPSHOT).unlink(missing_ok=True)
        self._on_saved()

    def _is_being_torn_down(self) -> bool:
        """Once a rank has failed or a signal has come, the snapshot from before is the one that explains it."""
        from firstfault.runfolder.process_tree import Tree

        if self._saved is None:
            return False
        tree = Tree(self._run.path)
        ranks = tree.device_users & {process.pid for process in self._saved.processes}
        is_signalled = any(0 < time.time() - sent < _SLOW_SECONDS for sent in self._run.signals.values())
        return is_signalled or any(entry.pid in ranks for entry in tree.exits + tree.deaths)

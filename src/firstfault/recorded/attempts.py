"""Group the runs in a job's folder into attempts, and find missing hosts or tasks."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from firstfault.model.errors import InputError
from firstfault.model.wording import first_few
from firstfault.runfolder.checksums import damaged_files
from firstfault.runfolder.folder import HEARTBEAT_SECONDS, DamagedManifest, SavedRun, is_member, is_run, open_run
from firstfault.runfolder.launcher import Member, host_names

_BETWEEN_ATTEMPTS = 4 * HEARTBEAT_SECONDS
_MOST_TASKS = 1_000_000
_MOST_NAMED = 3
_EVIDENCE = ("output.log", "kernel.log", "tree.", "processes")


class Attempt(Struct):
    """The runs that took part in one start of a job."""

    runs: list[SavedRun]

    @property
    def job(self) -> str | None:
        return _member(self.runs[0]).job

    @property
    def started(self) -> float:
        return min(map(_start, self.runs))

    @property
    def missing_hosts(self) -> list[str]:
        present = {run.host for run in self.runs}
        expected = host_names(_member(self.runs[0]).hosts or "")
        return [host for host in expected if host not in present] if present <= set(expected) else []

    @property
    def missing_tasks(self) -> list[int]:
        present = {_member(run).task for run in self.runs}
        expected = range(min(_member(self.runs[0]).tasks or 0, _MOST_TASKS))
        return [] if None in present else [task for task in expected if task not in present]

    @property
    def missing_count(self) -> int:
        return max(len(self.missing_tasks), (_member(self.runs[0]).tasks or 0) - len(self.runs))


def run_folders(path: Path) -> list[Path]:
    """The saved runs that a folder stands for: itself, and those that shared it as their `--out`."""
    try:
        inner = sorted(entry for entry in path.iterdir() if is_member(entry))
    except OSError:
        return []
    return ([path] if is_run(path) else []) + inner


def stands_for_runs(path: Path) -> bool:
    """Return whether this is a saved run or a job's folder. One that merely holds a damaged run is neither."""
    for folder in run_folders(path):
        with suppress(DamagedManifest):
            if folder == path or open_run(folder):
                return True
    return False


def open_all(folders: Sequence[Path], gaps: list[str]) -> list[SavedRun]:
    """One host's damaged folder must not cost the others' evidence."""
    runs, errors = [], []
    for folder in folders:
        try:
            runs.append(run := _freshest(open_run(folder)))
            if damage := _damage(run):
                run.gaps.insert(0, f"the run folder {folder} is damaged: {first_few(damage, _MOST_NAMED)}")
        except InputError as error:
            errors.append(error)
    if not runs:
        raise errors[0]
    gaps += map(str, errors)
    return runs


def _damage(run: SavedRun) -> list[str]:
    if run.checksums or run.ended is None:
        return list(damaged_files(run.path, run.checksums))
    # With no checksums, only a loss can be seen.
    evidence = (name for name in run.contents if name.startswith(_EVIDENCE))
    return [f"{name} is missing" for name in evidence if not (run.path / name).exists()]


def _freshest(copy: SavedRun) -> SavedRun:
    """A task that has not ended has more on its host's own disk, if this is that host."""
    if copy.ended is None and copy.recorded_in:
        with suppress(InputError):
            original = open_run(Path(copy.recorded_in))
            if (original.started, original.host) == (copy.started, copy.host):
                return original
    return copy


def attempts_of(runs: Iterable[SavedRun]) -> list[Attempt]:
    """Oldest first."""
    named: dict[tuple[str | None, str | None], list[SavedRun]] = defaultdict(list)
    for run in sorted(runs, key=_start):
        named[_member(run).job, _member(run).attempt].append(run)
    return sorted((attempt for group in named.values() for attempt in _split(group)), key=lambda each: each.started)


def _split(runs: Sequence[SavedRun]) -> list[Attempt]:
    """A new attempt begins when a task comes round again, or long after all the others have stopped."""
    attempts: list[Attempt] = []
    present: dict[int | str, SavedRun] = {}
    last_saved = 0.0
    for run in runs:
        member = _member(run)
        who = run.host if member.task is None else member.task
        again = who in present and (member.task is not None or run.started >= (present[who].last_saved or 0))
        # By the file system's clock, since the hosts' own may be hours apart.
        late = member.attempt is None and _start(run) > last_saved + _BETWEEN_ATTEMPTS and _is_one_clock(runs)
        if not attempts or again or late:
            attempts.append(Attempt([]))
            present = {}
        attempts[-1].runs.append(run)
        present[who] = run
        last_saved = max(last_saved, (run.last_saved or run.started) - _ahead(run))
    return attempts


def _is_one_clock(runs: Sequence[SavedRun]) -> bool:
    return len({run.host for run in runs}) == 1 or any(run.clock and run.clock.differs for run in runs)


def _member(run: SavedRun) -> Member:
    return run.member or Member()


def _ahead(run: SavedRun) -> float:
    return run.clock.ahead if run.clock else 0.0


def _start(run: SavedRun) -> float:
    return run.started - _ahead(run)

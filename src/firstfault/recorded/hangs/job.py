"""The evidence about a job that may be stuck: its groups, its processes, and how each rank ended."""

from collections.abc import Sequence
from enum import Enum
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from firstfault.collectives.calls import Group, Member, Rank
from firstfault.collectives.matching import Mismatch, Pending, first_mismatch, pending_calls
from firstfault.collectives.recorded import read_groups
from firstfault.model.fault import Location
from firstfault.recorded.clocks import Clocks
from firstfault.runfolder.folder import SavedRun
from firstfault.runfolder.process_tree import Tree
from firstfault.runfolder.snapshot import SNAPSHOT, DamagedSnapshot, Process, Snapshot, load_snapshot
from firstfault.stacks.source import describe_line
from firstfault.stacks.waits import is_loader_worker

ProcessId = tuple[int, int]  # which run, and the pid


class Ending(Enum):
    UNKNOWN = "unknown"  # it is still there, or on a host whose folder is missing
    FINISHED = "finished"  # with status 0, and unasked
    FAILED = "failed"
    ENDED_BY_OTHERS = "ended by others"


class Job:
    def __init__(
        self, groups: Sequence[Group], runs: Sequence[SavedRun] = (), snapshots: Sequence[Snapshot | None] = ()
    ) -> None:
        self.groups, self.runs, self.snapshots = groups, runs, snapshots
        self.processes: dict[ProcessId, Process] = {
            (run, process.pid): process for run, each in enumerate(snapshots) if each for process in each.processes
        }
        self.children: dict[ProcessId, list[ProcessId]] = {}
        for (run, pid), process in self.processes.items():
            self.children.setdefault((run, process.parent), []).append((run, pid))
        self._trees: dict[int, _Ends] = {}

    @cached_property
    def clocks(self) -> Clocks:
        return Clocks(self.runs)

    @cached_property
    def mismatches(self) -> list[Mismatch]:
        return [mismatch for group in self.groups if (mismatch := first_mismatch(group))]

    @cached_property
    def memberships(self) -> dict[Rank, list[tuple[Group, Member]]]:
        found: dict[Rank, list[tuple[Group, Member]]] = {}
        for group in self.groups:
            for member in group.members.values():
                if member.is_current:
                    found.setdefault(member.rank, []).append((group, member))
        return found

    @cached_property
    def pending(self) -> dict[Rank, list[Pending]]:
        found: dict[Rank, list[Pending]] = {}
        for group in self.groups:
            for call in () if group.is_doubtful else pending_calls(group):
                for member in call.members:
                    # Only a group's members wait for each other to create it, and on some backends not even they.
                    if member.is_current and (member.is_inside or not group.is_creation):
                        found.setdefault(member.rank, []).append(call)
        return found

    @cached_property
    def ranks(self) -> dict[ProcessId, Rank]:
        """Every rank's process: those that recorded collectives, and those that only a launcher's variables show."""
        found = {(rank.run, rank.pid or -1 - rank.number): rank for rank in self.memberships}
        taken = {rank.number for key, rank in found.items() if key in self.processes}
        for (run, pid), process in sorted(self.processes.items(), key=lambda item: not item[1].threads[0].frames):
            if process.rank is not None and process.rank not in taken and not self._only_starts_ranks((run, pid)):
                found.setdefault((run, pid), Rank(process.rank, run, pid))
                taken.add(process.rank)
        return found

    def _only_starts_ranks(self, key: ProcessId) -> bool:
        process, main = self.processes[key], self.processes[key].threads[0]
        others = (self.processes[child].rank for child in self.children.get(key, ()))
        is_launcher = any("/distributed/launcher/" in frame.file for frame in main.frames)
        return is_launcher or is_loader_worker(main) or any(rank not in (None, process.rank) for rank in others)

    @cached_property
    def _by_number(self) -> dict[int, Rank]:
        return {rank.number: rank for key, rank in self.ranks.items() if key in self.processes}

    def located(self, rank: Rank) -> Rank:
        """Find the process of a rank that is known only by its number."""
        if rank.pid is not None:
            return rank
        return self._by_number.get(rank.number) or self._started.get(rank.number, rank)

    @cached_property
    def _started(self) -> dict[int, Rank]:
        """The first program to start with each rank, unless several launches make that ambiguous."""
        found: dict[int, list[Rank]] = {}
        for number, run in enumerate(self.runs):
            starts = {entry.pid: entry for entry in Tree(run.path).starts if entry.rank is not None}
            for pid, entry in starts.items():
                if entry.rank is not None and (entry.parent not in starts or starts[entry.parent].rank != entry.rank):
                    found.setdefault(entry.rank, []).append(Rank(entry.rank, number, pid))
        return {rank: own[0] for rank, own in found.items() if len(own) == 1}

    def rank_above(self, key: ProcessId) -> Rank | None:
        """Return the rank that is this process, or started it."""
        seen = set()
        while key not in self.ranks and key in self.processes and key not in seen:
            seen.add(key)
            key = key[0], self.processes[key].parent
        return self.ranks.get(key)

    def ending(self, rank: Rank) -> Ending:
        if rank.pid is None or (rank.run, rank.pid) in self.processes or not 0 <= rank.run < len(self.runs):
            return Ending.UNKNOWN
        run, snapshot = self.runs[rank.run], self.snapshots[rank.run]
        ends = self._trees.get(rank.run) or self._trees.setdefault(rank.run, _Ends(run.path))
        if rank.pid in ends.killed:
            return Ending.ENDED_BY_OTHERS
        if rank.pid in ends.failed or (rank.pid == run.pid and run.exit_status):
            return Ending.FAILED
        if rank.pid == run.pid and run.exit_status == 0:
            return Ending.FINISHED
        # Only a failure is recorded, and only by a parent that has the recorder and is there to hear of it.
        was_gone = snapshot is not None and self.last_call_time(rank) < snapshot.time
        was_left_alone = run.ended is not None and not run.signals and not run.outlived and not run.ended_as_hung
        return Ending.FINISHED if (was_gone or was_left_alone) and ends.has_recorder else Ending.UNKNOWN

    def last_call_time(self, rank: Rank) -> float:
        """By the rank's own clock, as its snapshot's time is."""
        ahead = self.clocks.of(self.runs[rank.run]).ahead if self.runs else 0
        return max((member.latest + ahead for _, member in self.memberships.get(rank, ())), default=0)

    def host_of(self, run: int) -> str | None:
        return self.runs[run].host if 0 <= run < len(self.runs) and self.runs[run].member else None

    def with_text(self, place: Location | None) -> Location | None:
        if place is None or place.text or not place.file or not place.line or not self.runs:
            return place
        return replace(place, text=describe_line(str(Path(self.runs[0].cwd, place.file)), place.line)[0])

    def spelled(self, place: Location | None, *, with_text: bool = True) -> str:
        """`train.py:39   loss.backward()`."""
        if (place := self.with_text(place)) is None:
            return ""
        name = str(place).removeprefix(f"{self.runs[0].cwd}/") if self.runs else str(place)
        name = name.rpartition("-packages/")[2]
        return f"{name}   {place.text}" if place.text and with_text else name


class _Ends:
    def __init__(self, folder: Path) -> None:
        tree = Tree(folder)
        self.failed = {entry.pid for entry in tree.exits + tree.deaths}
        self.killed = {entry.pid for entry in tree.kills}
        self.has_recorder = bool(tree.starts)


def read_job(runs: Sequence[SavedRun], gaps: list[str], latest: Snapshot | None = None) -> Job:
    """Read the runs of one attempt. `latest` takes the place of the first one's saved snapshot."""
    clocks = Clocks(runs)
    groups = read_groups([run.path for run in runs], [clocks.of(run).ahead for run in runs], gaps)
    snapshots = []
    for number, run in enumerate(runs):
        try:
            snapshots.append(latest if latest and not number else load_snapshot(run.path / SNAPSHOT))
        except DamagedSnapshot as error:
            gaps.append(str(error))
            snapshots.append(None)
    return Job(groups, runs, snapshots)

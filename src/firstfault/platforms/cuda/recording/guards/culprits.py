"""Find the launches that may have overwritten a guard. One that found it already overwritten is cleared."""

from functools import cached_property

from firstfault.platforms.cuda.recording.arguments import Word, words
from firstfault.platforms.cuda.recording.guards.zones import Damage, Phase, Zone
from firstfault.platforms.cuda.recording.process import KernelRun, Process, is_captured
from firstfault.runfolder.recording import RecordedLaunch


def guilty_checks(zone: Zone) -> list[Damage]:
    """Find each stream's first check, straight after a launch, that saw the guard overwritten."""
    streams: set[int] = set()
    guilty = []
    for damage in zone:
        if damage.phase == Phase.AFTER and damage.stream not in streams:
            guilty.append(damage)
        streams.add(damage.stream)
    # A graph is checked as a whole as well as node by node.
    replays = {damage.replay for damage in zone if is_captured(damage.launch)}
    return [damage for damage in guilty if damage.launch not in replays]


class History:
    """A process's launches, including those that the ring held at the first break."""

    def __init__(self, process: Process) -> None:
        self.process = process

    @cached_property
    def launches(self) -> dict[int, RecordedLaunch]:
        recording = self.process.recording
        rows = recording.rows("cuda-guard-launches", RecordedLaunch) + recording.launches
        return {row.number: row for row in sorted(rows, key=lambda row: row.number) if row.api == recording.api}

    @cached_property
    def _captured(self) -> dict[int, RecordedLaunch]:
        return {row.number: row for row in self.process.recording.rows("cuda-guard-captured", RecordedLaunch)}

    def pointers_into(self, node: RecordedLaunch, address: int, size: int) -> list[Word]:
        found = words(self.process.layout(node), node.kept_arguments)
        return [word for word in found if address <= word.value <= address + size]

    def runs(self, damage: Damage) -> list[KernelRun]:
        """The kernels that ran just before this check: one, unless it was of a whole graph."""
        if node := self._captured.get(damage.launch):
            replay = self.launches.get(damage.replay)
            its_own = replay and any(run.node.kernel == node.kernel for run in self.process.kernel_runs(replay))
            return [KernelRun(replay if replay and its_own else node, node)]
        launch = self.launches.get(damage.launch)
        runs = self.process.kernel_runs(launch) if launch else []
        return [run for run in runs if self.pointers_into(run.node, damage.address, damage.size)] or runs

    def runs_since_last_check(self, damage: Damage) -> list[KernelRun] | None:
        """For damage that no launch's own check saw. None if some of those launches are no longer on record."""
        if is_captured(damage.launch):
            return None
        oldest = damage.freed_after_launch if damage.freed else damage.after_launch
        runs: list[KernelRun] = []
        for number in range(damage.launch - (damage.phase == Phase.BEFORE), oldest, -1):
            if not (launch := self.launches.get(number)):
                return None
            if self.pointers_into(launch, damage.address, damage.size) and not self.process.run.settings.guard_only:
                break
            if not launch.result:
                runs += reversed(self.process.kernel_runs(launch))
        return runs[::-1]

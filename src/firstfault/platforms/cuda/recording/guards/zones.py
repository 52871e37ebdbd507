"""Read the recorder's guard reports. The rows mirror native/recorder/cuda/checks/guard/overruns.c."""

from collections import defaultdict
from enum import IntEnum, IntFlag

from msgspec import Struct
from msgspec.structs import replace

from firstfault.model.fault import Location
from firstfault.platforms.cuda.recording.process import is_captured
from firstfault.runfolder.recording import AtSite, Recording


class Phase(IntEnum):
    BEFORE = 1
    AFTER = 2
    SWEEP = 3
    COPY_TO = 4
    COPY_FROM = 5


class Flag(IntFlag):
    ARGUMENT = 2
    FRONT = 4
    FREED = 8


POOLED = 3  # a buffer's kind


class Totals(Struct):
    contexts: int = 0
    failed_contexts: int = 0
    buffers: int = 0
    pooled: int = 0
    unchecked_copies: int = 0


class Damage(AtSite, kw_only=True):
    """The overwritten bytes that one check found in one guard zone. Offsets count from the buffer's start."""

    time: int
    launch: int
    stream: int
    replay: int
    phase: int
    flags: int
    device: int
    buffer: int
    kind: int
    address: int
    size: int
    first: int
    last: int
    checked_to: int
    after_launch: int
    allocated_file: str | None
    allocated_line: int
    freed_after_launch: int
    freed_file: str | None
    freed_line: int
    call: str | None
    order: int = 0  # of its check, among those that found anything

    @property
    def moment(self) -> tuple[int, int, int]:
        """Its place in the program's order. One kernel makes several checks, whose reports come in any order."""
        if is_captured(self.launch):
            return self.replay, 1, self.order
        return self.launch, {Phase.BEFORE: 0, Phase.AFTER: 2}.get(Phase(self.phase), 3), 0

    @property
    def is_copy(self) -> bool:
        return self.phase in (Phase.COPY_TO, Phase.COPY_FROM)

    @property
    def is_argument(self) -> bool:
        return bool(self.flags & Flag.ARGUMENT)

    @property
    def in_front(self) -> bool:
        return bool(self.flags & Flag.FRONT)

    @property
    def freed(self) -> bool:
        return bool(self.flags & Flag.FREED)

    @property
    def touches_buffer(self) -> bool:
        """Whether it begins within an element of the buffer's own bytes."""
        return self.freed or (self.last >= -8 if self.in_front else self.first < self.size + 8)

    @property
    def may_go_on(self) -> bool:
        """Whether it reaches the far end of what was checked."""
        if self.freed and self.checked_to == self.size - 1:
            return False
        return abs((self.first if self.in_front else self.last) - self.checked_to) < 8

    @property
    def allocated_from(self) -> Location | None:
        return Location(self.allocated_file, self.allocated_line) if self.allocated_file else None

    @property
    def freed_from(self) -> Location | None:
        return Location(self.freed_file, self.freed_line) if self.freed_file else None


Zone = list[Damage]  # each check that found it broken, earliest first


def totals(recording: Recording) -> Totals:
    return next(iter(recording.rows("cuda-guarded", Totals)), Totals())


def broken_zones(recording: Recording) -> list[Zone]:
    """Join the reports of each overwritten guard zone. A long zone is checked and reported in pieces."""
    zones: dict[object, dict[object, Damage]] = defaultdict(dict)
    orders: dict[object, int] = {}
    for row in recording.rows("cuda-guard-breaks", Damage):
        checks = zones[row.device, row.buffer, row.in_front, row.freed, row.is_copy]
        check = (row.launch, row.stream, row.phase, row.replay if is_captured(row.launch) else 0)
        row.order = orders.setdefault(check, len(orders))
        seen = checks.get(check, row)
        checks[check] = replace(seen, first=min(seen.first, row.first), last=max(seen.last, row.last))
    return [sorted(checks.values(), key=lambda damage: damage.moment) for checks in zones.values()]

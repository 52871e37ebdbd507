"""A job's groups, each rank's side of them, and its calls."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from enum import IntEnum
from typing import NamedTuple

from msgspec import Struct

from firstfault.model.fault import Location
from firstfault.model.wording import counted, first_few

ANY_PEER = -1


class Direction(IntEnum):
    TO_ALL = 0
    SENDS = 1
    RECEIVES = 2


class Rank(NamedTuple):
    """A rank's process. Only its number is known of one that recorded nothing."""

    number: int
    run: int = -1  # which of the job's run folders has it
    pid: int | None = None


class Call(Struct, frozen=True, kw_only=True):
    operation: str
    number: int  # from 1: among its group's collectives, or among the sends or the receives with its peer
    signature: Hashable = None  # what all ranks must agree on
    history: Hashable = None  # equal on two ranks if all their earlier signatures were
    direction: Direction = Direction.TO_ALL
    peer: int = ANY_PEER  # or the root, as a position in the group
    tag: int = 0
    type: str | None = None
    shape: tuple[int, ...] = ()
    elements: int = 0
    detail: str | None = None  # the reduction, or the members of a new group
    source: Location | None = None
    library: str | None = None  # the file of the innermost Python frame
    thread: int | None = None
    time: float | None = None


Channel = tuple[Direction, int]  # with the peer's position
SiteCounts = dict[tuple[str, Location | None], int]  # by operation and line


class Member:
    """One rank's side of a group. Its calls are read from the newest backwards, and only as far as they are needed."""

    def __init__(self, rank: Rank, count: int, history: Hashable, newest_first: Callable[[], Iterator[Call]]) -> None:
        self.rank, self.count, self.history, self.newest_first = rank, count, history, newest_first
        self.lines: Hashable = None  # equal on two ranks that called from the same lines
        self.channels: dict[Channel, int] = {}
        self.site_counts: Callable[[], SiteCounts] = dict
        self.latest = 0.0  # the time of its last call
        self.is_inside = False  # a call has not returned
        self.has_finished = False  # its last collective, which only a flight recorder can tell
        self.is_current = True  # its process has not gone on to another rendezvous
        self._unread: Iterator[Call] | None = None
        self._read: dict[tuple[Channel | None, int], Call] = {}

    def call(self, number: int, channel: Channel | None = None) -> Call | None:
        """Return None if it was never made, or is no longer kept."""
        if not 0 < number <= (self.count if channel is None else self.channels.get(channel, 0)):
            return None
        self._unread = self._unread or self.newest_first()
        while (channel, number) not in self._read and (call := next(self._unread, None)):
            own = None if call.direction is Direction.TO_ALL else (call.direction, call.peer)
            self._read[own, call.number] = call
        return self._read.get((channel, number))

    def rewind(self, time: float) -> None:
        """Forget the calls that were made after this time."""
        for call in self.newest_first() if self.latest > time else ():
            self.latest = call.time or 0
            if self.latest <= time:
                return
            self.is_inside = False
            if call.direction is Direction.TO_ALL:
                self.count, self.history = call.number - 1, call.history
            else:
                self.channels[call.direction, call.peer] = call.number - 1
        self.latest = min(self.latest, time)

    def history_after(self, number: int) -> Hashable:
        """Return None if it is no longer kept."""
        following = self.call(number + 1)
        return self.history if number == self.count else following and following.history


class Group(Struct, kw_only=True, eq=False):
    name: str | None  # None for the default group
    backend: str | None  # None where the calls are the creations of groups
    size: int
    ranks: tuple[int, ...] | None = None  # by position; None if they are not stated
    positions_are_ranks: bool = True
    members: dict[int, Member] = {}  # by position
    is_doubtful: bool = False  # a call failed on some rank, so the counts may be off

    @property
    def is_creation(self) -> bool:
        return self.backend is None

    @property
    def runs_on_device(self) -> bool:
        return self.backend not in (None, "gloo")

    def rank_at(self, position: int) -> Rank | None:
        if position in self.members:
            return self.members[position].rank
        if self.ranks is not None:
            return Rank(self.ranks[position]) if 0 <= position < len(self.ranks) else None
        return Rank(position) if self.positions_are_ranks else None


def numbers_of(members: Iterable[Member]) -> list[int]:
    return sorted({member.rank.number for member in members})


def in_group(group: Group) -> str:
    return "" if group.name is None else f" of {group.name}"


def described(call: Call, group: Group) -> str:
    """Spell a call with its arguments: `broadcast of float32 [8, 4] from rank 1`."""
    if group.is_creation:
        return f"{call.operation}([{first_few((call.detail or '').split(','), 8)}])" if call.detail else call.operation
    words = [call.operation]
    if call.type:
        words += [
            "of",
            f"{call.type} {list(call.shape)}" if call.shape else counted(call.elements, f"{call.type} value"),
        ]
    if call.peer != ANY_PEER:
        peer = group.rank_at(call.peer)
        is_source = call.direction is Direction.RECEIVES or call.operation.lower().endswith(("cast", "scatter"))
        words += ["from" if is_source else "to", f"rank {peer.number}" if peer else f"member {call.peer}"]
    return " ".join(
        words + ([f"with tag {call.tag}"] if call.tag else []) + ([f"({call.detail})"] if call.detail else [])
    )

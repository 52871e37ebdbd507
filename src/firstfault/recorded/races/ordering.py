"""Track happens-before between commands with vector clocks.

A lane is a chain of commands that run one after another: a stream, or part of an out-of-order queue. A clock says how
many of each lane's commands are known to have finished. Whatever the host has waited for precedes every later command,
so it is kept in one clock of its own.
"""

from collections import defaultdict
from itertools import count

from msgspec import Struct

from firstfault.recorded.races.log import BLOCKING, FENCES, JOINS, LEGACY, OUT_OF_ORDER, Kind, Row

Clock = dict[int, int]


class Moment(Struct, gc=False):
    """A command's place in the order."""

    lane: int
    tick: int


class _Stream:
    def __init__(self, lane: int) -> None:
        self.lane = lane
        self.flags = 0
        self.everything: Clock = {}  # all its commands, and all that they wait for
        # Of an out-of-order queue:
        self.fence: Clock = {}
        self.awaited: Clock = {}  # by its next command
        self.latest: Clock = {}


class Ordering:
    """Give it each row in turn. It answers for the latest command."""

    def __init__(self) -> None:
        self._new_lane = count().__next__
        self._devices: defaultdict[int, dict[int, _Stream]] = defaultdict(dict)
        self._events: dict[int, Clock] = {}
        self._queue_lanes: Clock = {}  # the length of each lane of the out-of-order queues
        self._user_lanes: set[int] = set()
        self.host: Clock = {}
        self.current: Clock = {}

    def finished_before_command(self, lane: int) -> int:
        return max(self.current.get(lane, 0), self.host.get(lane, 0))

    @property
    def awaits_user(self) -> bool:
        """Whether the command waits for a user event, and so for whatever the host does until it sets that."""
        return any(lane in self.current for lane in self._user_lanes)

    def begin(self, command: Row) -> Moment:
        stream = self._stream(command)
        if command.flags & OUT_OF_ORDER:
            return self._begin_out_of_order(stream, command.flags)
        self.current = stream.everything
        tick = self.current[stream.lane] = self.current.get(stream.lane, 0) + 1
        return Moment(stream.lane, tick)

    def synchronise(self, row: Row) -> None:
        """Apply a row that is neither a command nor an access."""
        is_unordered = row.flags & OUT_OF_ORDER
        if row.kind == Kind.RECORD:
            stream = self._stream(row)
            self._events[row.subject] = stream.latest if is_unordered else dict(stream.everything)
        elif row.kind == Kind.WAIT:
            stream = self._stream(row)
            self._join(stream.awaited if is_unordered else stream.everything, self._events.get(row.subject, {}))
        elif row.kind == Kind.HOST_WAITS_EVENT:
            self._host_learns(self._events.get(row.subject, {}))
        elif row.kind == Kind.HOST_WAITS_STREAM:
            stream = self._stream(row)
            self._host_learns(stream.everything)
            if is_unordered:
                stream.everything = {}
        elif row.kind == Kind.HOST_WAITS_DEVICE:
            for stream in self._devices[row.device].values():
                self._host_learns(stream.everything)
        elif row.kind == Kind.USER_EVENT:
            self._user_lanes.add(lane := self._new_lane())
            self._events[row.subject] = {lane: 1}

    def _stream(self, row: Row) -> _Stream:
        """Return the row's stream, after the waits that CUDA's default stream implies."""
        streams = self._devices[row.device]
        stream = streams.get(row.stream) or streams.setdefault(row.stream, _Stream(self._new_lane()))
        stream.flags = row.flags
        if partners := BLOCKING if row.flags & LEGACY else LEGACY if row.flags & BLOCKING else 0:
            for other in streams.values():
                if other.flags & partners:
                    self._join(stream.everything, other.everything)
        return stream

    def _begin_out_of_order(self, queue: _Stream, flags: int) -> Moment:
        clock, queue.awaited = queue.awaited, {}
        self._join(clock, queue.everything if flags & JOINS else queue.fence)
        # Extending a lane whose last command it waits for keeps the clocks of a long chain short.
        lane = next((lane for lane, tick in clock.items() if self._queue_lanes.get(lane) == tick), None)
        lane = self._new_lane() if lane is None else lane
        tick = clock[lane] = self._queue_lanes[lane] = self._queue_lanes.get(lane, 0) + 1
        self._join(queue.everything, clock)
        self.current = queue.latest = clock
        if flags & FENCES:
            queue.fence = clock
        return Moment(lane, tick)

    def _join(self, clock: Clock, other: Clock) -> None:
        for lane, tick in other.items():
            if tick > clock.get(lane, 0) and tick > self.host.get(lane, 0):
                clock[lane] = tick

    def _host_learns(self, clock: Clock) -> None:
        self._join(self.host, clock)
        self._user_lanes.difference_update(clock)

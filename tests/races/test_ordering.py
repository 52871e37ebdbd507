"""The vector clocks, against a brute-force search of the graph of every wait."""

from hypothesis import given, settings
from hypothesis import strategies as st

from firstfault.recorded.races.conflicts import conflicts, stated_access
from firstfault.recorded.races.log import BLOCKING, FENCES, JOINS, LEGACY, OUT_OF_ORDER, Kind, Row

CUDA = {0: LEGACY, 1: BLOCKING, 2: BLOCKING, 3: 0, 4: 0}
OPENCL = {0: 0, 1: 0, 2: OUT_OF_ORDER, 3: OUT_OF_ORDER, 4: OUT_OF_ORDER}
UNIT = 3 << 20  # so that ranges cross the buckets of the history
VERBS = [*["command"] * 6, "record", "record", "wait", "wait", "host", "host event", "host stream", "host device"]

steps = st.lists(
    st.tuples(
        st.sampled_from(VERBS),
        st.integers(0, 4),  # stream
        st.integers(1, 3),  # event
        st.tuples(st.integers(0, 3), st.integers(1, 2), st.booleans()),  # start, length, whether it writes
        st.sampled_from([0, 0, 0, JOINS, FENCES, JOINS | FENCES]),
    ),
    max_size=40,
)


class Schedule:
    """Builds the log, and beside it the graph that the APIs' documents describe."""

    def __init__(self, streams):
        self.streams, self.rows, self.accesses = streams, [], {}
        self.parents, self.nodes, self.events = [], {stream: [] for stream in streams}, {}
        self.fences, self.awaited = {stream: [] for stream in streams}, {stream: [] for stream in streams}
        self.host = self.node([])

    def node(self, parents):
        self.parents.append(list(parents))
        return len(self.parents) - 1

    def row(self, kind, stream=0, flags=0, **fields):
        self.rows.append(Row(kind=kind, stream=stream, flags=self.streams[stream] | flags, **fields))

    def queue(self, stream, waits=(), flags=0):
        own = self.streams[stream]
        earlier = self.nodes[stream] if not own & OUT_OF_ORDER or flags & JOINS else self.fences[stream]
        partners = {LEGACY: BLOCKING, BLOCKING: LEGACY}.get(own)
        implied = [node for other, kind in self.streams.items() if kind == partners for node in self.nodes[other]]
        node = self.node([self.host, *earlier, *implied, *waits])
        self.nodes[stream].append(node)
        if flags & FENCES:
            self.fences[stream].append(node)
        return node

    def take(self, verb, stream, event, access, flags):
        start, length, writes = access
        is_unordered, memory = self.streams[stream] & OUT_OF_ORDER, {"subject": start * UNIT, "size": length * UNIT}
        if verb == "command":
            flags *= bool(is_unordered)
            node, self.awaited[stream] = self.queue(stream, self.awaited[stream], flags), []
            self.accesses[node] = (*access, False)
            self.row(Kind.COMMAND, stream, flags, number=node)
            self.row(Kind.WRITE if writes else Kind.READ, **memory)
        elif verb == "record":
            self.events[event] = self.nodes[stream][-1:] if is_unordered else [self.queue(stream)]
            self.row(Kind.RECORD, stream, subject=event)
        elif verb == "wait":
            if is_unordered:
                self.awaited[stream] += self.events.get(event, [])
            else:
                self.queue(stream, self.events.get(event, []))
            self.row(Kind.WAIT, stream, subject=event)
        elif verb == "host":
            self.accesses[node := self.node([self.host])] = (*access, True)
            self.row(Kind.HOST_WRITE if writes else Kind.HOST_READ, number=node, **memory)
        elif verb == "host event":
            self.host = self.node([self.host, *self.events.get(event, [])])
            self.row(Kind.HOST_WAITS_EVENT, subject=event)
        elif verb == "host stream":
            self.host = self.node([self.host, *(self.nodes[stream] if is_unordered else [self.queue(stream)])])
            self.row(Kind.HOST_WAITS_STREAM, stream)
        else:
            self.host = self.node([self.host, *(node for nodes in self.nodes.values() for node in nodes)])
            self.row(Kind.HOST_WAITS_DEVICE)

    def races(self):
        before = []
        for parents in self.parents:
            before.append(set(parents).union(*(before[parent] for parent in parents)))
        return {
            (one, other)
            for one, (start, length, writes, by_host) in self.accesses.items()
            for other, (other_start, other_length, other_writes, _) in self.accesses.items()
            if one < other and one not in before[other] and not by_host and (writes or other_writes)
            if start < other_start + other_length and other_start < start + length
        }


@settings(max_examples=400, deadline=None, derandomize=True, database=None)
@given(st.sampled_from([CUDA, OPENCL]), steps)
def test_every_pair_found_races_and_every_racing_access_is_found(streams, steps):
    schedule = Schedule(streams)
    for step in steps:
        schedule.take(*step)
    pairs = conflicts(schedule.rows, lambda command, operands: [stated_access(command, each) for each in operands])
    found, expected = {(one.command.number, other.command.number) for one, other in pairs}, schedule.races()
    assert found <= expected
    # A later access to the same bytes on one stream stands in for an earlier one.
    assert {later for _, later in found} == {later for _, later in expected}

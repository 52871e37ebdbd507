"""Turn the ranks' dumps into groups, so that they get the same matching as a recorded run."""

from collections.abc import Iterator
from functools import partial

from msgspec.structs import replace

from firstfault.collectives.calls import Call, Direction, Group, Member, Rank
from firstfault.platforms.pytorch.flight.dump import Collective, Dump

_DEFAULT_GROUP = "0"


def groups_of(dumps: dict[int, Dump]) -> list[Group]:
    entries: dict[str, dict[int, list[Collective]]] = {}
    for rank, dump in sorted(dumps.items()):
        for entry in _with_batch_states(dump.entries):
            entries.setdefault(entry.process_group[0], {}).setdefault(rank, []).append(entry)
    return [_group(name, own, dumps) for name, own in entries.items()]


def _with_batch_states(entries: list[Collective]) -> list[Collective]:
    """Only the entry that closes a batch of sends and receives is ever marked as finished."""
    result, closer = [], None
    for entry in reversed(entries):
        if entry.is_p2p and entry.operation == "coalesced":
            closer = entry
        elif closer and entry.is_p2p and entry.p2p_seq_id == closer.p2p_seq_id:
            result.append(replace(entry, state=closer.state, retired=closer.retired))
        else:
            result.append(entry)
    return result[::-1]


def _group(name: str, entries: dict[int, list[Collective]], dumps: dict[int, Dump]) -> Group:
    stated = dumps[next(iter(entries))].members(name)
    ranks = sorted({*entries, *(stated or (range(max(dumps) + 1) if name == _DEFAULT_GROUP else ()))})
    backend = next(iter(entries.values()))[0].profiling_name.partition(":")[0] or "nccl"
    label = None if name == _DEFAULT_GROUP else f"group {name}"
    group = Group(name=label, backend=backend, size=len(ranks), ranks=tuple(ranks))
    numbered = {rank: {e.number: e for e in own if not e.is_p2p} for rank, own in entries.items()}
    # Every rank took part in a collective that one has completed, though its ring may have dropped the record since.
    completed = max((n for own in numbered.values() for n, e in own.items() if e.state == "completed"), default=0)
    start = max((min(own) for own in numbered.values() if own), default=1)
    latest = max((max(own) for own in numbered.values() if own), default=0)
    for position, rank in enumerate(ranks):
        if rank in dumps:
            own = numbered.get(rank, {})
            # With no record of the group, a rank is known to be behind only at the group's first collective.
            count = max(completed, *own, 0 if own or start == 1 else latest)
            group.members[position] = _member(rank, count, own, start, entries.get(rank, []))
    return group


def _member(rank: int, count: int, own: dict[int, Collective], start: int, entries: list[Collective]) -> Member:
    calls, history = [], 0
    for number, entry in sorted(own.items()):
        calls.append(_call(entry, number=number, history=history if number >= start else None))
        history = hash((history, entry.signature)) if number >= start else 0
    is_whole = all(number in own for number in range(start, count + 1)) and count >= start
    channels: dict[tuple[Direction, int], int] = {}
    # The rings begin at different calls, so only the unfinished sends and receives can be paired.
    for entry in entries:
        if entry.is_p2p and entry.is_pending and entry.peer is not None:
            channel = Direction.SENDS if entry.operation == "send" else Direction.RECEIVES, entry.peer
            channels[channel] = channels.get(channel, 0) + 1
            calls.append(_call(entry, number=channels[channel], direction=channel[0], peer=entry.peer))
    member = Member(Rank(rank), count, history if is_whole else None, partial(_reversed, calls))
    member.channels = channels
    member.has_finished = count not in own or not own[count].is_pending
    return member


def _reversed(calls: list[Call]) -> Iterator[Call]:
    return reversed(calls)


def _call(entry: Collective, **fields: object) -> Call:
    shape = tuple(entry.input_sizes[0]) if len(entry.input_sizes) == 1 else ()
    call = Call(operation=entry.operation, number=0, signature=entry.signature, shape=shape, source=entry.caller)
    return replace(call, type=next(iter(entry.input_dtypes), None), elements=entry.elements, **fields)

"""Find the first collective on which a group's ranks disagree, and the calls that other ranks have yet to join."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations, pairwise

from msgspec import Struct

from firstfault.collectives.calls import ANY_PEER, Call, Channel, Direction, Group, Member, Rank

_LONGEST_SWAP = 8  # calls
_MOST_SEARCHED = 2048  # calls, for a swap
_MOST_VARIANTS = 4
_MOST_QUEUED = 32  # of a group's last calls, for a crossing
_MOST_CROSSED_RANKS = 64


class Side(Struct):
    """Ranks that made the same call."""

    members: list[Member]
    call: Call | None  # None if it is no longer kept


class Mismatch(Struct):
    group: Group
    number: int | None  # None if the ranks parted before the oldest call that is kept
    sides: list[Side]  # the smallest first
    only_order: bool = False  # the calls look alike, but come from lines that the ranks ran in another order


class Pending(Struct):
    """A call that cannot finish until other ranks make theirs."""

    group: Group
    number: int
    members: list[Member]  # that have made it
    absent: list[Rank | None]  # None for a rank of which not even the number is known
    channel: Channel | None = None

    @property
    def call(self) -> Call | None:
        return self.members[0].call(self.number, self.channel)


class Crossing(Struct):
    """Two ranks that queued two groups' calls in opposite orders. On one stream each, neither call can start."""

    members: tuple[Member, Member]
    calls: tuple[list[tuple[Group, Call]], list[tuple[Group, Call]]]  # each one's, in its order


def alike(group: Group) -> list[list[Member]]:
    """Split the members into those that made the same calls from the same lines, the furthest ahead first."""
    classes: dict[object, list[Member]] = {}
    for _, member in sorted(group.members.items()):
        classes.setdefault((member.count, member.history, member.lines), []).append(member)
    return sorted(classes.values(), key=lambda members: -members[0].count)


def first_mismatch(group: Group) -> Mismatch | None:
    classes = alike(group)
    classes = [members for members in classes if members[0].history is not None]
    found = [parting for other in classes[1:] if (parting := _parting(classes[0][0], other[0]))]
    if not found:
        return None
    number, is_exact = min(found)
    if not is_exact:
        return Mismatch(group, None, _by_size([Side(members, None) for members in classes]))
    sides = _sides(classes, number, by_line=False)  # just one, if a record was copied in the middle of a call
    return Mismatch(group, number, sides) if len(sides) > 1 else None


def _parting(ahead: Member, behind: Member) -> tuple[int, bool] | None:
    """Return the number of the first call that differs, and whether it is still kept. None if none differs."""
    number = behind.count
    theirs = ahead.history_after(number)
    if not number or theirs is None or behind.history in (None, theirs):
        return None
    while (one := ahead.call(number)) and (other := behind.call(number)):
        if one.history == other.history:
            return number, True
        number -= 1
    return number, False


def _sides(classes: Sequence[list[Member]], number: int, *, by_line: bool) -> list[Side]:
    sides: dict[object, Side] = {}
    for members in classes:
        if call := members[0].call(number):
            sides.setdefault(call.source if by_line else call.signature, Side([], call)).members += members
    return _by_size(list(sides.values()))


def _by_size(sides: list[Side]) -> list[Side]:
    return sorted(sides, key=lambda side: (len(side.members), min(member.rank for member in side.members)))


def first_swap(group: Group) -> Mismatch | None:
    """Find calls of one size and type that the ranks made in another order, which silently mixes up their data.

    Ranks may well call from different lines, as in `if rank == 0`. So only the same lines in another order count.
    """
    classes = alike(group)
    if not 1 < len(classes) <= _MOST_VARIANTS:
        return None
    found = [number for other in classes[1:] if (number := _swapped_at(classes[0][0], other[0]))]
    return Mismatch(group, min(found), _sides(classes, min(found), by_line=True), only_order=True) if found else None


def _swapped_at(ahead: Member, behind: Member) -> int | None:
    if len(ahead.site_counts().keys() & behind.site_counts().keys()) < 2:
        return None
    first, run = None, list[tuple[Call, Call]]()
    for number in range(behind.count, max(behind.count - _MOST_SEARCHED, 0), -1):
        if not (one := ahead.call(number)) or not (other := behind.call(number)):
            break
        # A barrier moves no data, and a broadcast's root has its own line.
        differs = one.source != other.source and one.type is not None and one.peer == ANY_PEER
        run = [*run, (one, other)][-_LONGEST_SWAP:] if differs else []
        windows = (run[-length:] for length in range(2, len(run) + 1))
        if any(Counter(a.source for a, _ in each) == Counter(b.source for _, b in each) for each in windows):
            first, run = number, []
    return first


def pending_calls(group: Group) -> Iterator[Pending]:
    """List the calls that wait for a rank. Each member is in at most one collective's: its earliest."""
    members = list(group.members.values())
    silent = [group.rank_at(position) for position in range(group.size) if position not in group.members]
    lowest = min(member.count for member in members)
    if ahead := [member for member in members if member.count > lowest]:
        yield Pending(group, lowest + 1, ahead, [member.rank for member in members if member.count == lowest])
    elif silent and lowest and not all(member.has_finished for member in members):
        # A rank with no record may be on a host whose folder is missing, so only the latest call is said to wait.
        yield Pending(group, lowest, members, silent)
    for position, member in group.members.items():
        yield from _pending_transfers(group, position, member)


def _pending_transfers(group: Group, position: int, member: Member) -> Iterator[Pending]:
    for (direction, peer), count in member.channels.items():
        other = group.members.get(peer)
        if not count:
            continue
        if peer == ANY_PEER:
            sent = sum(each.channels.get((Direction.SENDS, position), 0) for each in group.members.values())
            if sent < sum(n for (way, _), n in member.channels.items() if way is Direction.RECEIVES):
                yield Pending(group, count, [member], [None], (direction, peer))
        elif other is None:
            yield Pending(group, count, [member], [group.rank_at(peer)], (direction, peer))
        elif direction is Direction.RECEIVES or (Direction.RECEIVES, ANY_PEER) not in other.channels:
            opposite = Direction.SENDS if direction is Direction.RECEIVES else Direction.RECEIVES
            if (answered := other.channels.get((opposite, position), 0)) < count:
                yield Pending(group, answered + 1, [member], [other.rank], (direction, peer))


def unequal_transfer(group: Group) -> Mismatch | None:
    """Find a last send whose receive has another size, type or tag. Whether that harms depends on the backend."""
    for position, sender in group.members.items():
        for (direction, peer), count in sender.channels.items():
            receiver, channel = group.members.get(peer), (Direction.RECEIVES, position)
            if direction is Direction.SENDS and receiver and receiver.channels.get(channel) == count:
                sent, received = sender.call(count, (direction, peer)), receiver.call(count, channel)
                if sent and received and _payload(sent, group) != _payload(received, group):
                    return Mismatch(group, count, [Side([sender], sent), Side([receiver], received)])
    return None


def _payload(call: Call, group: Group) -> tuple[object, ...]:
    return call.elements, call.type, 0 if group.runs_on_device else call.tag


def last_crossing(groups: Sequence[Group]) -> Crossing | None:
    queues: dict[Rank, tuple[Member, dict[tuple[Group, int], Call]]] = {}
    for group in groups:
        for member in group.members.values() if group.runs_on_device else ():
            if member.rank in queues or len(queues) < _MOST_CROSSED_RANKS:
                calls = (member.call(member.count - back) for back in range(_MOST_QUEUED))
                queues.setdefault(member.rank, (member, {}))[1].update({(group, c.number): c for c in calls if c})
    for (one, ours), (other, theirs) in combinations(sorted(queues.values(), key=lambda queue: queue[0].rank), 2):
        shared = sorted(ours.keys() & theirs.keys(), key=lambda key: ours[key].time or 0)
        for a, b in reversed(list(pairwise(shared))):
            if a[0] is not b[0] and (theirs[b].time or 0) < (theirs[a].time or 0):
                calls_of_both = [(a[0], ours[a]), (b[0], ours[b])], [(b[0], theirs[b]), (a[0], theirs[a])]
                return Crossing((one, other), calls_of_both)
    return None

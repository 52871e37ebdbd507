"""Find a rank that keeps reaching its collectives after all the others, and what that costs."""

from collections.abc import Sequence
from itertools import islice

from firstfault.collectives.calls import Call, Direction, Group
from firstfault.model.cause import Certainty
from firstfault.model.fault import Note
from firstfault.model.wording import duration

_MOST_CALLS, _FEWEST_OF_A_RANK, _MOST_OF_A_RANK = 100_000, 24, 2000  # that are read
_FEWEST_DELAYS = 10
_SHORTEST_SECONDS = 2.0
_LEAST_SHARE = 0.1  # of the time
_PARTS = 5  # of the period, in each of which it must have cost half that share


def straggler(groups: Sequence[Group], clock_error: float) -> Note | None:
    """Examine the busiest group. The times are the hosts', so a rank that is slow only on its GPU is not seen."""
    whole = [group for group in groups if not group.is_creation and len(group.members) == group.size > 1]
    group = max(whole, key=lambda each: each.size * each.members[0].count if 0 in each.members else 0, default=None)
    if group is None:
        return None
    arrivals = _last_two_arrivals(group)
    if len(arrivals) < _FEWEST_DELAYS:
        return None
    start, end = arrivals[0][0], arrivals[-1][1]
    delays: dict[int, list[tuple[float, float, Call]]] = {}
    waited_until = start
    for others, last, position, call in arrivals:
        # A server's ranks rightly wait for the root's next request. Calls that were queued together share one delay.
        if last - others > clock_error and call.peer != position and last > waited_until:
            delays.setdefault(position, []).append((max(others, waited_until), last, call))
            waited_until = last
    position, own = max(delays.items(), key=lambda item: _total(item[1], start, end), default=(0, []))
    period, part = end - start, (end - start) / _PARTS
    if len(own) < _FEWEST_DELAYS or period < _SHORTEST_SECONDS or _total(own, start, end) < _LEAST_SHARE * period:
        return None
    if any(_total(own, start + i * part, start + (i + 1) * part) < _LEAST_SHARE / 2 * part for i in range(_PARTS)):
        return None
    lost, worst = _total(own, start, end), sorted(own, key=lambda delay: delay[0] - delay[1])[len(own) // 10][2]
    text = (
        f"rank {group.members[position].rank.number} is a straggler: the others waited for it alone for "
        f"{duration(lost)} of the last {duration(period)} ({lost / period:.0%}), mostly in {worst.operation}"
    )
    return Note(text + (f" at {worst.source}" if worst.source else ""), certainty=Certainty.INFERRED)


def _last_two_arrivals(group: Group) -> list[tuple[float, float, int, Call]]:
    """For each call that all made: when the last but one arrived, when the last did, who that was, and its call."""
    most = min(max(_MOST_CALLS // group.size, _FEWEST_OF_A_RANK), _MOST_OF_A_RANK)
    latest: dict[int, list[tuple[float, int, Call]]] = {}
    counts: dict[int, int] = {}
    for position, member in group.members.items():
        for call in islice(member.newest_first(), most):
            if call.direction is Direction.TO_ALL and call.time is not None:
                two = [*latest.get(call.number, ()), (call.time, position, call)]
                latest[call.number] = sorted(two, key=lambda each: each[0])[-2:]
                counts[call.number] = counts.get(call.number, 0) + 1
    return [(latest[n][0][0], *latest[n][1]) for n in sorted(latest) if counts[n] == group.size]


def _total(delays: Sequence[tuple[float, float, Call]], start: float, end: float) -> float:
    return sum(max(0, min(until, end) - max(since, start)) for since, until, _ in delays)

"""Summarise the live device allocations at an out-of-memory error, and detect leak-like growth."""

from collections import defaultdict
from collections.abc import Sequence

from firstfault.model.cause import Certainty
from firstfault.model.fault import Note
from firstfault.model.memory import Memory, MemoryHolder
from firstfault.model.wording import counted, rounded_size
from firstfault.recorded.memory.kinds import Usage, kind_of
from firstfault.runfolder.recording import Allocation, Failure

_MOST_HOLDERS = 4
_PERIODS = 8  # into which the run is cut to see growth
_LEAK_SHARE = 0.25  # of the held memory, below which growth is not what filled the device


def memory_notes(held: Sequence[Allocation], failure: Failure) -> list[Note]:
    if not held:
        return [Note("this process held no device memory of its own", "memory")]
    largest = _largest_groups(held)
    table = [f"{rounded_size(_total(rows)):>10}  {counted(len(rows), 'allocation')} {name}" for name, rows in largest]
    text = f"this process held {rounded_size(_total(held))} in {counted(len(held), 'allocation')}"
    return [Note(text, "memory", lines=table), _growth(held, failure.last_after_launch)]


def memory_of(held: Sequence[Allocation], failure: Failure, capacity: int, elsewhere: int) -> Memory:
    grows = bool(held) and _steady_growth(held, failure.last_after_launch) > 0
    usage = Usage(requested=failure.size, capacity=capacity, allocated=_total(held), elsewhere=elsewhere, grows=grows)
    holders = [MemoryHolder(bytes=_total(rows), allocated_from=rows[0].site) for _, rows in _largest_groups(held)]
    return Memory(kind=kind_of(usage), holders=holders, requested=failure.size, capacity=capacity)


def _largest_groups(held: Sequence[Allocation]) -> list[tuple[str, list[Allocation]]]:
    groups: dict[str, list[Allocation]] = defaultdict(list)
    for allocation in held:
        origin = f"from {allocation.site}" if allocation.site else f"of {rounded_size(allocation.size)}"
        groups[origin].append(allocation)
    return sorted(groups.items(), key=lambda group: -_total(group[1]))[:_MOST_HOLDERS]


def _total(allocations: Sequence[Allocation]) -> int:
    return sum(allocation.size for allocation in allocations)


def _steady_growth(held: Sequence[Allocation], launches: int) -> int:
    """Return the bytes that were added evenly, or 0. Launches are the clock: a leak keeps pace with the work."""
    added = [0] * _PERIODS
    for allocation in held:
        added[min(allocation.after_launch * _PERIODS // max(launches, 1), _PERIODS - 1)] += allocation.size
    later = added[1:]
    return sum(later) if min(later) * 4 * len(later) >= sum(later) >= _LEAK_SHARE * sum(added) else 0


def _growth(held: Sequence[Allocation], launches: int) -> Note:
    if added := _steady_growth(held, launches):
        text = (
            f"it grew steadily, as a leak does: {rounded_size(added)} was added evenly over "
            f"{counted(launches, 'launch', 'launches')} and never freed"
        )
    else:
        text = "it did not grow steadily over the run, as a leak would"
    return Note(text, "growth", Certainty.INFERRED)

"""Summarise the live device allocations at an out-of-memory error, and detect leak-like growth."""

from collections import defaultdict
from collections.abc import Sequence

from firstfault.model.cause import Certainty
from firstfault.model.fault import Note
from firstfault.model.wording import counted, rounded_size
from firstfault.runfolder.recording import Allocation, Failure

_MOST_HOLDERS = 4
_PERIODS = 8  # into which the run is cut to see growth
_LEAK_SHARE = 0.25  # of the held memory, below which growth is not what filled the device


def memory_notes(held: Sequence[Allocation], failure: Failure) -> list[Note]:
    if not held:
        return [Note("this process held no device memory of its own", "memory")]
    groups: dict[str, list[Allocation]] = defaultdict(list)
    for allocation in held:
        origin = f"from {allocation.site}" if allocation.site else f"of {rounded_size(allocation.size)}"
        groups[origin].append(allocation)
    largest = sorted(groups.items(), key=lambda group: -_total(group[1]))[:_MOST_HOLDERS]
    table = [f"{rounded_size(_total(rows)):>10}  {counted(len(rows), 'allocation')} {name}" for name, rows in largest]
    text = f"this process held {rounded_size(_total(held))} in {counted(len(held), 'allocation')}"
    return [Note(text, "memory", lines=table), _growth(held, failure.last_after_launch)]


def _total(allocations: Sequence[Allocation]) -> int:
    return sum(allocation.size for allocation in allocations)


def _growth(held: Sequence[Allocation], launches: int) -> Note:
    """Launches are the clock: set-up may take any time, but a leak keeps pace with the work."""
    added = [0] * _PERIODS
    for allocation in held:
        added[min(allocation.after_launch * _PERIODS // max(launches, 1), _PERIODS - 1)] += allocation.size
    later = added[1:]
    is_steady = min(later) * 4 * len(later) >= sum(later) >= _LEAK_SHARE * sum(added)
    if is_steady:
        text = (
            f"it grew steadily, as a leak does: {rounded_size(sum(later))} was added evenly over "
            f"{counted(launches, 'launch', 'launches')} and never freed"
        )
    else:
        text = "it did not grow steadily over the run, as a leak would"
    return Note(text, "growth", Certainty.INFERRED)

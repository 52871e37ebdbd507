"""Decide which kind of out-of-memory error the numbers show."""

from collections.abc import Sequence
from itertools import pairwise

from msgspec import Struct

from firstfault.model.memory import MemoryAtStep, MemoryKind

_FEWEST_STEPS = 4


class Usage(Struct, kw_only=True):
    """A device's memory, in bytes, when a request failed."""

    requested: int
    capacity: int
    allocated: int  # in use by this process
    unused: int = 0  # reserved by its allocator, and not in use
    elsewhere: int = 0  # held by other processes and the driver
    grows: bool = False
    rises: bool = False  # each request is larger than the last, so no freed block is ever large enough


def kind_of(usage: Usage) -> MemoryKind:
    if usage.requested > usage.capacity:
        return MemoryKind.ONE_REQUEST
    # Some reserve always goes unused. It is the cause only if the request fits in it and it is a fair share.
    if usage.unused >= max(usage.requested, usage.capacity / 5) and not usage.rises:
        return MemoryKind.FRAGMENTATION
    if usage.elsewhere > usage.capacity / 4 and usage.allocated + usage.requested < usage.capacity:
        return MemoryKind.GROWTH if usage.grows and usage.allocated > usage.elsewhere else MemoryKind.OTHER_PROCESS
    if usage.grows:
        return MemoryKind.GROWTH
    return MemoryKind.ONE_REQUEST if usage.requested > usage.capacity / 2 else MemoryKind.TOO_BIG


def growth_per_step(samples: Sequence[MemoryAtStep], allocated: int) -> float | None:
    """Return the bytes that each step adds, 0 if memory is level, or None if there are too few steps to tell."""
    later = samples[1:]  # the first step makes the optimizer's state
    if len(later) < _FEWEST_STEPS:
        return None
    # A leak may add something only once an epoch, so compare stretches of steps.
    marks = [later[at * (len(later) - 1) // 3] for at in range(4)]
    added = later[-1].allocated - later[0].allocated
    is_steady = all(after.allocated > before.allocated for before, after in pairwise(marks))
    return added / (later[-1].step - later[0].step) if is_steady and added >= allocated / 10 else 0


def rising_requests(sizes: Sequence[int], requested: int) -> int:
    """Count the large requests that led up to this one, each a little larger, as when a tensor is concatenated."""
    count = 0
    for size in reversed([size for size in sizes if size > requested / 4]):
        if not requested / 1.5 <= size < requested:
            break
        count, requested = count + 1, size
    return count if count >= _FEWEST_STEPS else 0

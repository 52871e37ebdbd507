"""Format indices without thousands separators, so that they can be pasted into code."""

import numpy as np

from firstfault.comparison.storage import Array

_MOST_RANGES = 4
_LEAST_BLOCK = 4


def block_multiple(boundary: int) -> str:
    """`, a multiple of 256`: the largest power of two that divides it, if that could be a block or vector size."""
    block = boundary & -boundary
    if block < _LEAST_BLOCK:
        return ""
    if block == boundary and block > 1024:
        return f", which is 2^{block.bit_length() - 1}, a multiple of 256"
    return f", a multiple of {block}"


def listed(numbers: Array) -> str:
    """Distinct, rising numbers: `3, 60-62`, or `1, 5, 9 ... 61 (every 4th)`."""
    steps = np.diff(numbers)
    if numbers.size > _MOST_RANGES and steps[0] > 1 and (steps == steps[0]).all():
        return f"{numbers[0]}, {numbers[1]} ... {numbers[-1]} (every {ordinal(int(steps[0]))})"
    breaks = np.flatnonzero(steps > 1)
    lows, highs = numbers[np.r_[0, breaks + 1]], numbers[np.r_[breaks, -1]]
    shown = zip(lows[:_MOST_RANGES], highs[:_MOST_RANGES], strict=True)
    text = ", ".join(str(low) if low == high else f"{low}-{high}" for low, high in shown)
    return text if lows.size <= _MOST_RANGES else f"{text} ... {highs[-1]}"


def ordinal(number: int) -> str:
    suffix = "th" if number % 100 in (11, 12, 13) else {1: "st", 2: "nd", 3: "rd"}.get(number % 10, "th")
    return f"{number}{suffix}"


def slices_named(axis: int, rank: int, *, one: bool = False) -> str:
    """What a number on this axis picks out: `rows`, `column`, `axis-1 slices`."""
    name = ("row", "column")[axis] if rank == 2 else f"axis-{axis} slice"
    return name if one else f"{name}s"

"""Test whether multiples of a power of two pass while other sizes fail, as with a bug in a partial block.

Such a failure has no edge between a multiple and its neighbour, though a search would find one there.
"""

from collections.abc import Mapping
from typing import NamedTuple

from firstfault.experiments.inference.rates import Tally

_LARGEST_BLOCK = 4096
_FEWEST_BLOCKS = 4  # in the range
_TRIES_FOR_A_FAILURE = 4
_FAILURES_BESIDE = 10  # with as many trials at the multiple, chance puts all of them beside it once in 2^10


class Inquiry(NamedTuple):
    to_try: int | None = None
    spared: int | None = None  # the multiples of this pass
    scattered: bool = False  # a value passes between two that fail, and no power of two explains it


def inquire(seen: Mapping[int, Tally], low: int, high: int, failed_at: int) -> Inquiry:
    """Compares a round value near `failed_at` with its two neighbours, and then with ever rounder ones."""

    def at(*values: int) -> Tally:
        return Tally(*map(sum, zip(*(seen.get(value, Tally()) for value in values), strict=True)))

    block = min(_LARGEST_BLOCK, 1 << ((high - low) // _FEWEST_BLOCKS).bit_length() >> 1)
    if block < 2:
        return Inquiry()
    inside = min(max(failed_at, low + 3 * block // 2), high - block // 2)
    middle = inside - inside % block
    if not at(middle).trials:
        return Inquiry(to_try=middle)
    if at(middle).failures:
        return Inquiry()
    sides = sorted((middle - 1, middle + 1), key=lambda side: -abs(side - failed_at))
    for side in sides:
        if not at(side).failures:
            return Inquiry(to_try=side if at(side).trials < _TRIES_FOR_A_FAILURE else None)
    beside = at(*sides)
    if at(middle).trials < beside.trials:
        return Inquiry(to_try=middle)
    if beside.failures < _FAILURES_BESIDE:
        return Inquiry(to_try=min(sides, key=lambda side: at(side).trials))
    enough = beside.passes_to_differ()
    for size in (1 << power for power in range(1, block.bit_length())):
        other = middle + size if middle + size <= high else middle - size
        if not at(other).failures:
            return Inquiry(spared=size) if at(other).trials >= enough else Inquiry(to_try=other)
    return Inquiry(scattered=True)

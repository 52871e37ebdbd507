"""Decide, for pairs of launches with equal read-only inputs, whether their outputs should agree and whether they do.

What a buffer held before a launch may be an input, or only the last message's result. It counts as an input unless the
trace shows that the kernel overwrites it.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from firstfault.runfolder.launch_trace import TracedBuffer, TracedLaunch

# By the bytes of a float, the relative distance that rounding explains. A kernel that seldom varies at all gets less.
_ROUNDING_IF_RARE = {8: 1e-6, 4: 1e-5, 2: 4e-3}
_ROUNDING = {8: 1e-6, 4: 1e-3, 2: 3e-2}
_RARE = 0.1
_ENOUGH_PAIRS = 3
_MOSTLY = 0.8
_FILLED = 0.9  # of a buffer's words, since some are always written with the value that they had


@dataclass
class Pair:
    usual: TracedLaunch
    other: TracedLaunch
    stale: list[int] = field(init=False)  # the positions of writable buffers that held other bytes beforehand
    differing: list[int] = field(default_factory=list)  # of those that differ afterwards, by more than rounding
    is_identical: bool = field(init=False)

    def __post_init__(self) -> None:
        both = list(enumerate(zip(self.usual.memory, self.other.memory, strict=True)))
        self.stale = [at for at, (one, other) in both if one.is_writable and one.before != other.before]
        self.is_identical = all(_same_writes(one, other) for _, (one, other) in both)


@dataclass(frozen=True)
class Tolerance:
    rtol: float | None = None
    exact: bool = False


def inputs_of(launch: TracedLaunch) -> Hashable:
    """All that the launch is given, but for what its writable buffers held."""
    buffers = tuple((buffer.size, None if buffer.is_writable else buffer.before) for buffer in launch.memory)
    return launch.symbol, launch.scalars, buffers


def distance(one: TracedBuffer, other: TracedBuffer) -> float | None:
    """Estimate the norm of the difference over the larger norm. None unless both hold comparable floats."""
    size = math.sqrt(max(one.squares, other.squares))
    if not (size and one.float_bytes == other.float_bytes and one.left_out == other.left_out):
        return None
    return math.dist(one.sketch, other.sketch) / size


def differs(one: TracedBuffer, other: TracedBuffer, tolerance: Tolerance, *, is_rare: bool = False) -> bool:
    """Return whether two outputs differ by more than rounding, or than the order in which atomics leave values."""
    if _same_writes(one, other) or one.is_contested or other.is_contested:
        return False
    if tolerance.exact:
        return True
    if (far := distance(one, other)) is not None:
        rounding = (_ROUNDING_IF_RARE if is_rare else _ROUNDING)[one.float_bytes]
        if far <= (rounding if tolerance.rtol is None else tolerance.rtol):
            return False
    return one.unordered != other.unordered


def _same_writes(one: TracedBuffer, other: TracedBuffer) -> bool:
    return one.after == other.after or (one.changes == other.changes and one.changed_words > 0)


def comparable(pairs: Sequence[Pair], tolerance: Tolerance) -> list[Pair]:
    """Fill in each pair's `differing`, and return the pairs whose outputs should agree."""
    by_kernel = defaultdict(list)
    for pair in pairs:
        by_kernel[pair.other.symbol].append(pair)
    kept = []
    for alike in by_kernel.values():
        is_rare = sum(not pair.is_identical for pair in alike) <= _RARE * len(alike)
        for pair in alike:
            both = enumerate(zip(pair.usual.memory, pair.other.memory, strict=True))
            pair.differing = [at for at, (one, other) in both if differs(one, other, tolerance, is_rare=is_rare)]
        writes = _Writes(alike)
        kept += [pair for pair in alike if writes.hide_stale_bytes(pair)]
    return sorted(kept, key=lambda pair: pair.other.number)


def always_varying(pairs: Sequence[Pair]) -> set[str]:
    """The kernels whose outputs hardly ever agree, as when they read a clock or keep state that is not traced."""
    tried, differed = Counter(p.other.symbol for p in pairs), Counter(p.other.symbol for p in pairs if p.differing)
    return {symbol for symbol, count in differed.items() if count >= max(_ENOUGH_PAIRS, _MOSTLY * tried[symbol])}


class _Writes:
    """What one kernel's pairs show of how it writes each of its buffers."""

    def __init__(self, pairs: Sequence[Pair]) -> None:
        tried = Counter(at for pair in pairs for at in pair.stale)
        agreed = Counter(at for pair in pairs for at in pair.stale if not pair.differing)
        self._overwritten = {at for at in tried if agreed[at] >= max(_ENOUGH_PAIRS, _MOSTLY * tried[at])}
        self._most_changed: Counter[Hashable] = Counter()
        for launch in (launch for pair in pairs for launch in (pair.usual, pair.other)):
            for at, buffer in enumerate(launch.memory):
                key = (launch.scalars, launch.grid, buffer.size, at)
                self._most_changed[key] = max(self._most_changed[key], buffer.changed_words)

    def hide_stale_bytes(self, pair: Pair) -> bool:
        """Return whether what the buffers held beforehand cannot be why the outputs differ."""
        if not self._overwritten.issuperset(pair.stale):
            return False
        pair.differing = [at for at in pair.differing if at not in pair.stale or self._left_nothing(pair, at)]
        return True

    def _left_nothing(self, pair: Pair, at: int) -> bool:
        """The kernel fills the buffer; or both launches changed all that it writes, and so the changes differ."""
        one, other = pair.usual.memory[at], pair.other.memory[at]
        most = self._most_changed[pair.other.scalars, pair.other.grid, other.size, at]
        return 4 * most >= _FILLED * other.size or 0 < most == one.changed_words == other.changed_words

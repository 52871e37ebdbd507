"""Find the region that holds the wrong values: head, tail, slice, periodic or isolated.

Each rule proposes a region. It stands if the wrong values fill it, and if that many positions drawn at random would
hardly ever fall inside a region of its kind.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from firstfault.comparison.shapes.indices import block_multiple, listed, ordinal, slices_named
from firstfault.comparison.storage import Array, Positions
from firstfault.comparison.wrong_set import WrongSet, spread
from firstfault.model.comparison import Where
from firstfault.model.wording import counted

# The share of these positions at which an error of the kind found would show. A zero that is zeroed does not.
Visibility = Callable[[Positions], float]

_FULL = 0.75  # garbage is sometimes right by luck, so a region need not be quite full
_PROBES = 512
_LINE_PROBES = 32
_LEAST_REPEATS = 3


@dataclass(frozen=True)
class ErrorRegion:
    where: Where
    brief: str  # for the headline
    detail: str
    period: int | None = None
    boundary: int | None = None
    edge: int | None = None  # the index, flat or along one axis, from which all is wrong


def find_region(wrong: WrongSet, visibility: Visibility, *, diffuse: bool = False) -> ErrorRegion:
    """`diffuse` errors, such as noise or a shuffle, leave some values right by luck wherever they act."""
    everywhere = ErrorRegion(Where.ALL, "", "everywhere" if wrong.count == wrong.size else "throughout")
    if wrong.count == wrong.size:
        return everywhere
    right = spread(wrong.size, 8 * _PROBES)
    right = right[~wrong.holds(right)]
    if right.size and wrong.count > 8 and _spares_only_the_invisible(wrong, right, visibility):
        return everywhere
    density = wrong.count / wrong.size
    if place := _end(wrong, visibility):
        return place
    if diffuse and density > _FULL:
        return everywhere
    periodic = _periodic(wrong, visibility)
    row = next((length for length in wrong.shape[::-1] if length > 1), 1)
    if periodic and periodic.period and (periodic.period % row or row == wrong.size):
        return periodic
    place = _slices(wrong, visibility) or periodic or _blocks(wrong, visibility)
    return place or (everywhere if density >= 0.9 else _unstructured(wrong))


def _spares_only_the_invisible(wrong: WrongSet, right: Positions, visibility: Visibility) -> bool:
    margins = (max(wrong.first - _PROBES, 0), wrong.first), (wrong.last + 1, min(wrong.last + _PROBES, wrong.size))
    if any(visibility(np.arange(start, stop)) for start, stop in margins if start < stop):
        return False
    return visibility(right) * (wrong.size - wrong.count) < 0.002 * wrong.count


def _log_choices(total: int, chosen: int) -> float:
    return math.lgamma(total + 1) - math.lgamma(chosen + 1) - math.lgamma(total - chosen + 1)


def _log_chance(wrong: WrongSet, region: int) -> float:
    """That as many random positions would all fall in one given region of that size."""
    return _log_choices(max(region, wrong.count), wrong.count) - _log_choices(wrong.size, wrong.count)


def _stands(wrong: WrongSet, region: int, log_regions: float, visible: Callable[[], float]) -> bool:
    """Test a region's significance. `log_regions` counts the regions of this kind that would fit as well."""
    most_chance = 1e-2 if wrong.count == region and not log_regions else 1e-4 if wrong.count == region else 1e-6
    if _log_chance(wrong, region) + log_regions > math.log(most_chance):
        return False
    return wrong.count >= _FULL * region or (wrong.count > 3 and wrong.count >= _FULL * region * visible())


def _end(wrong: WrongSet, visibility: Visibility) -> ErrorRegion | None:
    """A tail or a head. It may stop short of the array's end by no more than its own longest gap."""
    gap = int(np.diff(wrong.positions if wrong.complete else wrong.leading(4096)).max(initial=1)) - 1
    slack = 3 * gap + (wrong.count > 16)
    if wrong.count == 1 and (wrong.last < wrong.size - 1 or wrong.first % 16):
        return None
    for where, start, stop in ((Where.TAIL, wrong.first, wrong.size), (Where.HEAD, 0, wrong.last + 1)):
        short, spared = stop - start - (wrong.last + 1 - wrong.first), wrong.size - (stop - start)
        if short > slack or spared <= slack or not _stands(wrong, stop - start, 0, _in_range(visibility, start, stop)):
            continue
        if len(wrong.shape) > 1 and stop - start == wrong.size // wrong.shape[0] > 1:
            return None  # one whole row or plane is a slice, wherever it lies
        return _described_end(wrong, where, start if where is Where.TAIL else stop)
    return None


def _in_range(visibility: Visibility, start: int, stop: int) -> Callable[[], float]:
    return lambda: visibility(start + spread(stop - start, _PROBES))


def _described_end(wrong: WrongSet, where: Where, boundary: int) -> ErrorRegion:
    word, length = ("from", wrong.size - boundary) if where is Where.TAIL else ("before", boundary)
    edge = f"{word} {boundary}{block_multiple(boundary)}"
    detail = f"the {'last' if where is Where.TAIL else 'first'} {length:,} of {wrong.size:,}: {edge}"
    if len(wrong.shape) > 1:
        index = wrong.index(boundary)
        if any(index[1:]):
            detail += f", in flat order; that is {word} {index}"
        else:
            edge = f"{word} {slices_named(0, len(wrong.shape), one=True)} {index[0]}{block_multiple(index[0])}"
            detail += f", in flat order; that is {edge}"
    return ErrorRegion(
        where, f"the {where}, {edge}", detail, boundary=boundary, edge=boundary if where is Where.TAIL else None
    )


def _periodic(wrong: WrongSet, visibility: Visibility) -> ErrorRegion | None:
    """The same lanes of every block. The shortest description wins."""
    best: tuple[float, int, Array] | None = None
    for period in _likely_periods(wrong):
        lanes = _lanes(wrong.positions, period)
        region = int(((wrong.size - 1 - lanes) // period + 1).sum())
        periods_as_plain = 4 * math.log2(period) if period & (period - 1) == 0 else period * math.log(wrong.size)
        log_regions = _log_choices(period, lanes.size) + math.log(periods_as_plain)
        log_chance = _log_chance(wrong, region) + log_regions
        if lanes.size == 1:  # even now and then, one lane is no accident; the period could have been any
            log_chance = min(log_chance, -(wrong.count - 2) * math.log(period) + math.log(10))
        elif not _fills_lanes(wrong, visibility, period, lanes):
            continue
        if log_chance < math.log(1e-4) and (best is None or log_chance < best[0]):
            best = log_chance, period, lanes
    if best is None:
        return None
    _, period, lanes = best
    if lanes.size == 1:
        slots = (wrong.size - 1 - int(lanes[0])) // period + 1
        brief = f"every {ordinal(period)}"
        some = f" ({wrong.count:,} of those {slots:,})" if wrong.count < slots else ""
    else:
        brief, some = f"{lanes.size} of every {period}", ""
    return ErrorRegion(
        Where.PERIODIC, brief, f"{brief}: where the flat index mod {period} is {listed(lanes)}{some}", period
    )


def _lanes(positions: Positions, period: int) -> Positions:
    rests = positions % period
    return np.flatnonzero(np.bincount(rests)) if period <= 8 * rests.size else np.unique(rests)


def _likely_periods(wrong: WrongSet) -> list[int]:
    leading = wrong.leading(4096)
    run_starts = leading[np.diff(leading, prepend=-2) > 1]
    if run_starts.size < _LEAST_REPEATS and wrong.count <= leading.size:
        return []
    periods = {int(np.gcd.reduce(np.diff(wrong.positions))), *(2**power for power in range(1, 17))}
    periods |= {int(later - run_starts[1]) for later in run_starts[2:10]}
    longest = (wrong.last - wrong.first) // (_LEAST_REPEATS - 1)
    hurried = wrong.sample(_PROBES)  # most candidates fail on a few positions already
    return [
        period
        for period in sorted(periods)
        if 1 < period <= longest and wrong.holds(_a_period_on(wrong, hurried, period)).any()
        if (period > _PROBES / 8 or _lanes(hurried, period).size < period)
    ]


def _a_period_on(wrong: WrongSet, positions: Positions, period: int) -> Positions:
    return np.where(positions + period <= wrong.last, positions + period, positions)


def _fills_lanes(wrong: WrongSet, visibility: Visibility, period: int, lanes: Array) -> bool:
    slots = int(((wrong.last - lanes) // period - (wrong.first - 1 - lanes) // period).sum())
    if lanes.size == period or (lanes.size * 8 > wrong.positions.size and not wrong.complete):
        return False
    if wrong.count >= 0.9 * slots:
        return True
    probes = wrong.first + spread(wrong.last + 1 - wrong.first, _PROBES)
    return wrong.count >= 0.25 * slots and wrong.count >= 0.9 * slots * visibility(probes)


def _slices(wrong: WrongSet, visibility: Visibility) -> ErrorRegion | None:
    """Whole lines of the array: from a wrong value, the others along some axis are wrong too."""
    axes = [axis for axis, length in enumerate(wrong.shape) if length > 1]
    if len(axes) < 2:
        return None
    starts, density = wrong.sample(_PROBES), wrong.count / wrong.size
    lines = {axis: _line_through(wrong, starts, axis) for axis in axes}
    shares = {axis: wrong.holds(line).mean(axis=1) for axis, line in lines.items()}

    def is_whole(axis: int) -> bool:
        share, length = float(shares[axis].mean()), wrong.shape[axis]
        looks = min(lines[axis].size, wrong.count * (length - 1) / length)
        if share <= density or looks * _surprise(share, density) < -math.log(1e-5):
            return False
        visible = 1.0 if share > 0.98 else visibility(lines[axis].reshape(-1)[spread(lines[axis].size, _PROBES)])
        return share - density >= _FULL * (visible - density)

    index = np.unravel_index(wrong.positions, wrong.shape)
    whole = [axis for axis in axes if is_whole(axis)]
    picked = [axis for axis in axes if axis not in whole]
    if whole and picked:
        return _described_slices(wrong, {axis: np.unique(index[axis]) for axis in picked})
    # Rows and columns together, as the edge tiles of a matrix product.
    long = [axis for axis in axes if wrong.shape[axis] >= 8]
    if len(long) > 1 and density < 0.6 and (np.max([shares[axis] for axis in long], axis=0) == 1).mean() > 0.95:
        return ErrorRegion(
            Where.SLICE, "whole rows and columns", "whole lines along more than one axis, as at the edge tiles"
        )
    return None


def _line_through(wrong: WrongSet, starts: Positions, axis: int) -> Positions:
    """For each start, other positions that differ from it along this axis alone."""
    length, stride = wrong.shape[axis], math.prod(wrong.shape[axis + 1 :])
    own = (starts // stride % length)[:, None]
    line: Positions = starts[:, None] + ((own + 1 + spread(length - 1, _LINE_PROBES)) % length - own) * stride
    return line


def _surprise(share: float, usual: float) -> float:
    """The Kullback-Leibler divergence: minus the log of the chance, for each look, of seeing that share."""
    return sum(seen * math.log(seen / meant) for seen, meant in ((share, usual), (1 - share, 1 - usual)) if seen > 0)


def _described_slices(wrong: WrongSet, picked: dict[int, Array]) -> ErrorRegion:
    rank = len(wrong.shape)
    if not wrong.complete and sum(numbers.size for numbers in picked.values()) * 8 > wrong.positions.size:
        brief = "whole " + " and ".join(slices_named(axis, rank) for axis in picked)
        return ErrorRegion(Where.SLICE, brief, f"{brief}, too many to list")
    briefs, details, first = [], [], None
    for axis, numbers in picked.items():
        briefs.append(f"{slices_named(axis, rank, one=numbers.size == 1)} {listed(numbers)}")
        start = int(numbers[0])
        to_the_end = numbers.size > 1 and numbers.size == wrong.shape[axis] - start
        first = start if to_the_end and len(picked) == 1 else None
        edge = f" (from {start}{block_multiple(start)})" if to_the_end and block_multiple(start) else ""
        details.append(f"{briefs[-1]} of {wrong.shape[axis]:,}{edge}")
    return ErrorRegion(Where.SLICE, "; ".join(briefs), "whole slices: " + "; ".join(details), edge=first)


def _blocks(wrong: WrongSet, visibility: Visibility) -> ErrorRegion | None:
    """One unbroken run, one solid tile, or several long runs."""
    start, stop = wrong.first, wrong.last + 1
    if _stands(wrong, stop - start, math.log(wrong.size), _in_range(visibility, start, stop)) and wrong.count > 3:
        brief = f"one run, {start} to {wrong.last}"
        return ErrorRegion(
            Where.SLICE, brief, f"one run of {stop - start:,} in flat order, from {start}{block_multiple(start)}"
        )
    box = [(int(axis.min()), int(axis.max()) + 1) for axis in np.unravel_index(wrong.positions, wrong.shape)]
    volume = math.prod(high - low for low, high in box)
    if wrong.count > 3 and _stands(wrong, volume, 2 * math.log(wrong.size), lambda: 1.0):
        brief = "the block [" + ", ".join(f"{low}:{high}" for low, high in box) + "]"
        return ErrorRegion(Where.SLICE, brief, brief)
    if wrong.complete:
        runs = 1 + int(np.count_nonzero(np.diff(wrong.positions) > 1))
    else:
        runs = max(round(wrong.count * (1 - wrong.holds(wrong.positions[:-1] + 1).mean())), 2)
    if wrong.count / runs >= 8 / (1 - wrong.count / wrong.size):
        brief = counted(runs, "run") if wrong.complete else "long runs"
        if start == 0 and stop == wrong.size and runs == 2:
            brief = "both ends"
        listing = f": {listed(wrong.positions)}" if wrong.complete else ""
        return ErrorRegion(Where.SLICE, brief, f"{brief}, unbroken in flat order{listing}")
    return None


def _unstructured(wrong: WrongSet) -> ErrorRegion:
    if wrong.count == 1:
        return ErrorRegion(Where.ISOLATED, f"at {wrong.index(wrong.first)}", "one value alone")
    density = wrong.count / wrong.size
    if (wrong.count <= 4 and density <= 0.005) or (wrong.count <= 16 and density <= 2e-4):
        places = ", ".join(str(wrong.index(position)) for position in wrong.positions[:4])
        return ErrorRegion(
            Where.ISOLATED, "isolated", f"a few values alone: {places}{', ...' if wrong.count > 4 else ''}"
        )
    span = f"from {wrong.index(wrong.first)} to {wrong.index(wrong.last)}"
    return ErrorRegion(Where.SCATTERED, "scattered", f"in no pattern that was looked for, {span}")

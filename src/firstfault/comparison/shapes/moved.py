"""Detect right values at wrong indices: transposed, reversed, shifted, repeated or permuted."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from firstfault.comparison.difference import Difference
from firstfault.comparison.number_types import is_integer, is_number, widened
from firstfault.comparison.shapes.base import ErrorPattern, nearly_all
from firstfault.comparison.storage import Array, Flags, Positions, flat_range, gather, pieces
from firstfault.comparison.wrong_set import spread
from firstfault.model.comparison import How

_MOST_LOG_CHANCE = math.log(1e-5)
_MOST_AXES_PERMUTED = 5
_FIRST_LOOK = 8  # values on which a guess is tried before the whole sample
_REACH = 1 << 17  # how far from its place a value is looked for, besides the start of the array


def moved(difference: Difference) -> ErrorPattern | None:
    errors = difference.errors
    if (errors.actual == errors.actual[0]).all():
        return None  # one value throughout was filled in, whether or not it also stands elsewhere
    commonness = _commonness(difference, errors.actual)
    if np.log(commonness).sum() > _MOST_LOG_CHANCE:
        return None
    for brief, detail, sources in itertools.chain(_mix_ups(difference), _shifts(difference, commonness)):
        if _explains(difference, sources):
            layout = "rows and columns mixed up, as by a kernel that assumes a contiguous or row-major buffer"
            cause = layout if brief == "transposed" else "a wrong index or stride"
            return ErrorPattern(How.MOVED, brief, f"right values in wrong places: {detail}", cause=cause)
    if _permuted(difference):
        return ErrorPattern(
            How.MOVED, "in another order", "right values in wrong places: the same values in another order"
        )
    if _copied(difference):
        return ErrorPattern(
            How.MOVED, "copies of other values", "right values in wrong places: each is expected elsewhere"
        )
    return None


def _commonness(difference: Difference, values: Array) -> Array:
    """For each value, the chance that a place picked at random is expected to hold it."""
    known = np.sort(_keys(difference.background.expected))
    keys = _keys(values)
    low, high = keys, keys
    if difference.limits.format and keys.dtype.kind == "f":
        low, high = keys - difference.limits.allowed(keys), keys + difference.limits.allowed(keys)
    found = np.searchsorted(known, high, "right") - np.searchsorted(known, low, "left")
    chances: Array = np.maximum(found, 1) / known.size
    return chances


def _keys(values: Array) -> Array:
    """Values in a type that sorts, and is the same for both sides."""
    return widened(values) if is_number(values.dtype) and values.dtype.kind not in "iu" else values


def _matches(difference: Difference, expected: Array, actual: Array) -> Flags:
    if difference.limits.format is None:
        matches: Flags = expected == actual
    else:
        matches = np.abs(widened(actual) - widened(expected)) <= difference.limits.allowed(widened(expected))
    return matches


def _explains(difference: Difference, sources: Positions) -> bool:
    """Whether each sampled wrong value is the one expected at its source. Sources outside the array are left out."""
    inside = np.flatnonzero((sources >= 0) & (sources < difference.wrong.size))
    if inside.size < 0.9 * sources.size:
        return False

    def fits(chosen: Positions) -> Flags:
        return _matches(difference, gather(difference.expected, sources[chosen]), difference.errors.actual[chosen])

    return bool(fits(inside[spread(inside.size, _FIRST_LOOK)]).mean() > 0.7) and nearly_all(fits(inside))


def _mix_ups(difference: Difference) -> Iterator[tuple[str, str, Positions]]:
    shape, positions = difference.wrong.shape, difference.errors.positions
    rank = len(shape)
    orders = itertools.permutations(range(rank)) if rank <= _MOST_AXES_PERMUTED else [tuple(range(rank))[::-1]]
    for order in (order for order in orders if list(order) != sorted(order)):
        detail = "the expected array, transposed" if rank == 2 else f"the expected array with its axes as {order}"
        permuted, back = tuple(shape[axis] for axis in order), np.argsort(order)
        index = np.unravel_index(positions, permuted)
        yield "transposed", detail, _flat([index[axis] for axis in back], shape)
        if permuted != shape:
            index = np.unravel_index(positions, shape)
            yield "transposed", f"{detail} when read", _flat([index[axis] for axis in order], permuted)
    index = np.unravel_index(positions, shape)
    for axis, length in enumerate(shape):
        along = f" along axis {axis}" if rank > 1 else ""
        changes = {"reversed": length - 1 - index[axis], "repeats of the first": 0 * index[axis]}
        changes |= {f"shifted by {step:+}": (index[axis] - step) % length for step in (1, -1) if rank > 1}
        for brief, numbers in changes.items():
            yield brief, brief + along, _flat([*index[:axis], numbers, *index[axis + 1 :]], shape)


def _flat(index: list[Array], shape: tuple[int, ...]) -> Positions:
    return np.asarray(np.ravel_multi_index(index, shape), np.int64)


def _shifts(difference: Difference, commonness: Array) -> Iterator[tuple[str, str, Positions]]:
    """Find where the rarest wrong values were expected, and suppose that all have come the same way."""
    errors, size = difference.errors, difference.wrong.size
    for chosen in np.argsort(commonness, kind="stable")[:2]:
        position, value = int(errors.positions[chosen]), errors.actual[chosen : chosen + 1]
        found = [
            start + np.flatnonzero(_matches(difference, flat_range(difference.expected, start, stop), value))
            for start, stop in _within_reach(position, size)
        ]
        distances = position - np.concatenate(found)
        for distance in map(int, distances[np.argsort(np.abs(distances), kind="stable")[:16]]):
            step = (distance + size // 2) % size - size // 2
            yield f"shifted by {step:+,}", f"shifted by {step:+,} in memory", (errors.positions - step) % size
        if first := difference.wrong.first:
            yield f"repeats of the first {first:,}", f"the index wraps at {first:,}", errors.positions % first


def _within_reach(position: int, size: int) -> list[tuple[int, int]]:
    if size <= 4 * _REACH:
        return [(0, size)]
    return [(0, _REACH), (max(position - _REACH, _REACH), min(position + _REACH, size))]


def _permuted(difference: Difference) -> bool:
    """Whether the wrong places hold just the values that they should, and too many kinds for that to be luck."""
    wrong, errors = difference.wrong, difference.errors
    values, repeats = np.unique(_keys(errors.actual), return_counts=True)
    orders = math.lgamma(errors.actual.size + 1) - sum(math.lgamma(count + 1) for count in repeats)
    if orders + (repeats * np.log(_commonness(difference, values))).sum() > _MOST_LOG_CHANCE and values.size < 64:
        return False
    if wrong.complete:
        expected, actual = (np.sort(_keys(gather(side, wrong.positions))) for side in _sides(difference))
        return bool(np.array_equal(expected, actual))
    if difference.expected.dtype.name != difference.actual.dtype.name or not is_number(errors.actual.dtype):
        return False
    expected_sum, actual_sum = (_checksum(side, wrong.first, wrong.last + 1) for side in _sides(difference))
    return difference.scan.unequal < 1.1 * wrong.count and expected_sum == actual_sum


def _sides(difference: Difference) -> tuple[Array, Array]:
    return difference.expected, difference.actual


def _checksum(array: Array, start: int, stop: int) -> int:
    """Of the values' bits, whatever their order."""
    word = np.dtype(f"u{min(array.itemsize, 8)}")
    sums = (np.ascontiguousarray(piece).view(word).sum(dtype=np.uint64) for _, piece in pieces(array, start, stop))
    return sum(map(int, sums)) % 2**64


def _copied(difference: Difference) -> bool:
    """Whether the wrong values are all expected somewhere, although values right beside them are not."""
    values = np.unique(_keys(difference.errors.actual))
    if difference.wrong.size > 16 * _REACH or values.dtype.kind not in "iuf":
        return False
    known = np.sort(_keys(flat_range(difference.expected, 0, difference.wrong.size)))

    def expected_somewhere(candidates: Array) -> Flags:
        found: Flags = known[np.minimum(np.searchsorted(known, candidates), known.size - 1)] == candidates
        return found

    if not nearly_all(expected_somewhere(values)):
        return False
    # On a coarse grid of values, such as integers or float16, a new value is likely to be an old one. The gaps tell.
    distinct = np.unique(known).astype(np.float64)
    gaps = np.diff(distinct)
    step = (
        gaps[gaps > 0].min(initial=np.inf) if not is_integer(values.dtype) else np.gcd.reduce(np.diff(np.unique(known)))
    )
    if floats := difference.limits.format:
        step = np.maximum(step, floats.epsilon * np.abs(values))
    at = np.searchsorted(distinct, values)
    low, high = np.maximum(at - 4, 0), np.minimum(at + 4, distinct.size - 1)
    taken = np.minimum(2 * step * (high - low) / (distinct[high] - distinct[low]), 1)
    return bool(np.median(taken) < 0.1 and np.log(taken).sum() < _MOST_LOG_CHANCE)

"""Measure the difference between two arrays of one shape, and sample the wrong values for classification."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from firstfault.comparison.number_types import FloatFormat, coarser_format, widened
from firstfault.comparison.scan import Scan, scan
from firstfault.comparison.storage import Array, Positions, gather
from firstfault.comparison.tolerance import EXACT_TYPES, Limits, Tolerance, default_limits, given_limits
from firstfault.comparison.wrong_set import WrongSet, spread

_WINDOW = 256  # values; a sample comes in windows, so that it touches few pages
_WINDOWS = 128
_MOST_EXAMINED = 1024


@dataclass(frozen=True)
class Sample:
    positions: Positions
    expected: Array
    actual: Array

    @classmethod
    def at(cls, positions: Positions, expected: Array, actual: Array) -> "Sample":
        return cls(positions, gather(expected, positions), gather(actual, positions))


@dataclass(frozen=True)
class Difference:
    expected: Array
    actual: Array
    limits: Limits
    scan: Scan
    background: Sample  # of all values, right or wrong

    @property
    def wrong(self) -> WrongSet:
        return self.scan.wrong

    @cached_property
    def errors(self) -> Sample:
        """Wrong values: all of them, or an even sample and the first that is not finite."""
        positions = self.wrong.sample(_MOST_EXAMINED)
        if self.scan.first_non_finite is not None:
            positions = np.union1d(positions, [self.scan.first_non_finite])
        return Sample.at(positions, self.expected, self.actual)

    @cached_property
    def surroundings(self) -> Sample:
        """Values, right or wrong, that lie near wrong ones."""
        if 2 * self.wrong.count > self.wrong.size:
            return self.background
        return Sample.at(_windows(self.wrong.sample(_WINDOWS), self.wrong.size), self.expected, self.actual)


def measure(expected: Array, actual: Array, tolerance: Tolerance | Limits) -> Difference:
    whole = expected.size <= _WINDOW * _WINDOWS
    positions = np.arange(expected.size) if whole else _windows(spread(expected.size, _WINDOWS), expected.size)
    background = Sample.at(positions, expected, actual)

    def scanned(limits: Limits) -> Difference:
        return Difference(expected, actual, limits, scan(expected, actual, limits), background)

    floats = coarser_format(expected.dtype, actual.dtype)
    if isinstance(tolerance, Limits):
        return scanned(tolerance)
    if floats is None:
        return scanned(EXACT_TYPES)
    if not tolerance.is_default:
        return scanned(given_limits(tolerance, floats))
    difference = scanned(default_limits(floats, background.expected, background.actual))
    wider = None if whole else _limits_where_it_differs(difference, floats)
    return scanned(wider) if wider else difference


def _limits_where_it_differs(difference: Difference, floats: FloatFormat) -> Limits | None:
    """Wider limits, if rounding noise lies in a part that the sample missed and they would excuse it."""
    if not difference.wrong.count or difference.surroundings is difference.background:
        return None
    near, errors = difference.surroundings, difference.errors
    limits = default_limits(floats, near.expected, near.actual)
    expected = widened(errors.expected)
    excused = np.abs(widened(errors.actual) - expected) <= limits.allowed(expected)
    return limits if limits.atol > 2 * difference.limits.atol and excused.any() else None


def _windows(centres: Positions, size: int) -> Positions:
    positions = (np.unique(centres // _WINDOW)[:, None] * _WINDOW + np.arange(_WINDOW)).reshape(-1)
    return positions[positions < size]

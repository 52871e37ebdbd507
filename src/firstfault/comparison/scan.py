"""Find the values that are out of tolerance, in one multithreaded pass over both arrays."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from firstfault.comparison.native import MEASURES, scan_floats
from firstfault.comparison.number_types import DType, FloatFormat, common_float, is_integer, widened
from firstfault.comparison.storage import Array, Flags, flat_range, native_order, release
from firstfault.comparison.tolerance import Limits
from firstfault.comparison.wrong_set import WrongSet, empty_bits

_MOST_THREADS = 8  # memory bandwidth is spent by then, and each thread may hold a converted chunk
_NATIVE_CHUNK = 4 << 20  # bytes
_NUMPY_CHUNK = 1 << 20


class _Tally(NamedTuple):
    wrong: int
    unequal: int
    worst: list[tuple[float, int]]  # for each measure, a number that ranks it (0 for none) and its position


@dataclass(frozen=True)
class Scan:
    """The worst positions are among the wrong values or, if none is wrong, among all."""

    wrong: WrongSet
    unequal: int  # values that differ at all
    worst_absolute: int | None
    worst_relative: int | None
    worst_ulp: int | None
    first_non_finite: int | None


def scan(expected: Array, actual: Array, limits: Limits) -> Scan:
    judge, length = _method(expected.dtype, actual.dtype, limits)
    bits = empty_bits(expected.size)

    def chunk(start: int) -> _Tally:
        stop = start + length
        with np.errstate(all="ignore"):
            tally = judge(flat_range(expected, start, stop), flat_range(actual, start, stop), bits[start // 8 :], start)
        release(expected, start, stop)
        release(actual, start, stop)
        if tally.wrong:
            release(bits, start // 8, stop // 8)
        return tally._replace(worst=[(rank, start + at) for rank, at in tally.worst])

    starts = range(0, expected.size, length)
    if len(starts) <= 1:
        tallies = [chunk(start) for start in starts]
    else:
        with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as pool:
            tallies = list(pool.map(chunk, starts))

    ranked = [tally for tally in tallies if tally.wrong] or tallies
    worst = (max((tally.worst[m] for tally in ranked), key=lambda w: w[0], default=(0, 0)) for m in range(MEASURES))
    wrong = WrongSet(expected.shape, bits, sum(tally.wrong for tally in tallies))
    return Scan(wrong, sum(tally.unequal for tally in tallies), *(at if rank else None for rank, at in worst))


def _method(expected: DType, actual: DType, limits: Limits) -> tuple[Callable[[Array, Array, Array, int], _Tally], int]:
    """How to judge a chunk, and how many values one has."""
    if limits.format is None:
        return _exactly, max(_NUMPY_CHUNK // max(expected.itemsize, actual.itemsize, 8) // 8, 1) * 8
    common = common_float(expected, actual)
    if common in (np.float32, np.float64) and not limits.by_column:
        return partial(_natively, common, limits), _NATIVE_CHUNK // common.itemsize
    return partial(_with_numpy, limits), _NUMPY_CHUNK // 16


def _natively(common: DType, limits: Limits, expected: Array, actual: Array, bits: Array, _start: int) -> _Tally:
    assert limits.format is not None
    expected, actual = (np.require(side, common, ("C", "A")) for side in (expected, actual))
    return _Tally(
        *scan_floats(expected, actual, bits, float(limits.rtol), float(limits.atol), limits.ulp, limits.format)
    )


def _with_numpy(limits: Limits, expected: Array, actual: Array, bits: Array, start: int) -> _Tally:
    """Complex numbers, long doubles and tables whose columns have limits of their own."""
    assert limits.format is not None
    if not (expected != actual).any():
        return _Tally(0, 0, [(0, 0)] * MEASURES)
    expected, actual = widened(expected), widened(actual)
    rtol, atol = limits.rtol, limits.atol
    if isinstance(rtol, np.ndarray) and isinstance(atol, np.ndarray):
        columns = np.arange(start, start + expected.size) % rtol.size
        rtol, atol = rtol[columns], atol[columns]
    differs = _differs(expected.real, actual.real) | _differs(expected.imag, actual.imag)
    finite = np.isfinite(expected) & np.isfinite(actual)
    error, steps = np.abs(actual - expected), ulp_distance(expected, actual, limits.format)
    close = (error <= atol + rtol * np.abs(expected)) | ((steps <= limits.ulp) & (limits.ulp > 0))
    wrong = differs & ~(finite & close)
    ranked = finite & (wrong if wrong.any() else differs)
    relative = np.where(expected == 0, 0, error / np.abs(expected))
    measures = [*(np.where(ranked, measure, 0) for measure in (error, relative, steps)), wrong & ~finite]
    return _tally(wrong, differs, measures, bits)


def _exactly(expected: Array, actual: Array, bits: Array, _start: int) -> _Tally:
    expected, actual = native_order(expected), native_order(actual)
    wrong = _differs(expected, actual)
    if not (wrong.any() and is_integer(expected.dtype)):
        return _tally(wrong, wrong, [], bits)
    error = np.abs(integer_difference(expected, actual))
    return _tally(wrong, wrong, [error, np.where(expected == 0, 0, error / np.abs(widened(expected)))], bits)


def _differs(expected: Array, actual: Array) -> Flags:
    differs: Flags = expected != actual
    if expected.dtype.kind in "fmM":  # NaN and NaT agree with themselves
        differs &= (expected == expected) | (actual == actual)
    return differs


def _tally(wrong: Flags, differs: Flags, measures: list[Array], bits: Array) -> _Tally:
    count = int(np.count_nonzero(wrong))
    if count:
        packed = np.packbits(wrong, bitorder="little")
        bits[: packed.size] = packed
    worst = [(float(measure[at := int(measure.argmax())]), at) for measure in measures]
    return _Tally(count, int(np.count_nonzero(differs)), worst + [(0, 0)] * (MEASURES - len(worst)))


def integer_difference(expected: Array, actual: Array) -> Array:
    """`actual - expected` as floats, subtracted before rounding so that large integers keep a small difference."""
    rough = widened(actual) - widened(expected)
    if max(expected.itemsize, actual.itemsize) < 8:
        return rough
    return np.where(np.abs(rough) < 2.0**62, actual.astype(np.int64) - expected.astype(np.int64), rough)


def ulp_distance(expected: Array, actual: Array, floats: FloatFormat) -> Array:
    """How many values of that format lie from one to the other; for complex numbers, in the part that is further."""
    if np.iscomplexobj(expected) or np.iscomplexobj(actual):
        parts = ulp_distance(expected.real, actual.real, floats), ulp_distance(expected.imag, actual.imag, floats)
        further: Array = np.maximum(*parts)
        return further

    def place(values: Array) -> tuple[Array, Array]:
        """Whole binades above the smallest normal and the rest, kept apart so that neither rounds the other."""
        exponent = np.frexp(np.maximum(np.abs(values), floats.smallest_normal))[1] - 1
        return np.sign(values) * (exponent - np.log2(floats.smallest_normal)), np.ldexp(values, -exponent)

    (binades_e, rest_e), (binades_a, rest_a) = place(expected), place(actual)
    steps: Array = np.abs((binades_a - binades_e) + (rest_a - rest_e)) / floats.epsilon
    return steps

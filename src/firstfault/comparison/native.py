"""ctypes bindings for the C loops in native/compare. Each call releases the GIL."""

import ctypes
from functools import cache

import numpy as np

from firstfault._native import library
from firstfault.comparison.number_types import FloatFormat
from firstfault.comparison.storage import Array, Positions

MEASURES = 4  # absolute, relative and ULP error, and whether either value is not finite


class _Limits(ctypes.Structure):
    _fields_ = (
        ("rtol", ctypes.c_double),
        ("atol", ctypes.c_double),
        ("smallest_normal", ctypes.c_double),
        ("steps", ctypes.c_uint64),
    )


class _Tally(ctypes.Structure):
    _fields_ = (
        ("wrong", ctypes.c_uint64),
        ("unequal", ctypes.c_uint64),
        ("worst", ctypes.c_uint64 * MEASURES),
        ("worst_at", ctypes.c_uint64 * MEASURES),
    )


@cache
def _library() -> ctypes.CDLL:
    loaded = ctypes.CDLL(str(library("libfirstfault_compare.so")))
    pointer, size = ctypes.c_void_p, ctypes.c_size_t
    for function in (loaded.scan_float32, loaded.scan_float64):
        function.argtypes, function.restype = (pointer, pointer, size, pointer, pointer, pointer), None
    loaded.select_bits.argtypes, loaded.select_bits.restype = (pointer, size, pointer, size), None
    return loaded


def scan_floats(
    expected: Array, actual: Array, bits: Array, rtol: float, atol: float, ulp: int, steps_of: FloatFormat
) -> tuple[int, int, list[tuple[float, int]]]:
    """Mark the wrong values in `bits`. Returns how many are wrong, how many unequal, and each measure's worst.

    The arrays are both float32 or both float64, contiguous, aligned and in this machine's byte order.
    """
    own = np.finfo(expected.dtype)
    steps = min(ulp << max(own.nmant - steps_of.fraction_bits, 0), 2**64 - 1)
    limits, tally = _Limits(rtol, atol, max(steps_of.smallest_normal, float(own.tiny)), steps), _Tally()
    scan = _library().scan_float32 if expected.itemsize == 4 else _library().scan_float64
    ours, theirs, marks = (array.ctypes.data for array in (expected, actual, bits))
    scan(ours, theirs, expected.size, ctypes.byref(limits), marks, ctypes.byref(tally))
    return tally.wrong, tally.unequal, list(zip(tally.worst, tally.worst_at, strict=True))


def select_bits(bits: Array, ranks: Positions) -> Positions:
    """The positions of the set bits that have these distinct, rising ranks."""
    positions = np.array(ranks, np.int64)
    _library().select_bits(bits.ctypes.data, bits.size // 8, positions.ctypes.data, positions.size)
    return positions

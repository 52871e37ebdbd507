"""Compare two outputs of one launch: identical, equal up to rounding or order, or different."""

import filecmp
from collections.abc import Collection
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

import numpy as np

from firstfault.capsules.contents import values_in
from firstfault.capsules.format import Capsule, CapturedBuffer
from firstfault.comparison import compare_results
from firstfault.comparison.storage import Array
from firstfault.model.cause import Outcome
from firstfault.model.fault import Note
from firstfault.model.verdict import Verdict

_FLOATS = ("float32", "float64", "float16", "bfloat16")


class Likeness(IntEnum):
    IDENTICAL = 0
    ROUNDING = 1
    ORDER = 2
    DIFFERENT = 3

    def __str__(self) -> str:
        return ("is identical", "differs only by rounding", "differs only in order", "DIFFERS")[self]


class Agreement(NamedTuple):
    likeness: Likeness
    buffer: str | None = None
    difference: Verdict | None = None  # from `compare`, for results that differ

    def notes(self) -> list[Note]:
        if not self.difference:
            return []
        return [Note(f"{self.buffer}: {self.difference.summary}", "differs"), *self.difference.evidence]


def agreement(capsule: Capsule, one: Path, other: Path) -> Agreement:
    """Compare two folders of results, and describe the first of the buffers that agree least."""
    kept = (buffer for buffer in capsule.buffers if (one / buffer.file).exists())  # a freed one has no result
    each = (buffer_agreement(buffer, one / buffer.file, other / buffer.file) for buffer in kept)
    return max(each, key=lambda found: found.likeness, default=Agreement(Likeness.IDENTICAL))


def buffer_agreement(buffer: CapturedBuffer, one: Path, other: Path) -> Agreement:
    if one.samefile(other) or filecmp.cmp(one, other, shallow=False):
        return Agreement(Likeness.IDENTICAL)
    words = "uint8" if buffer.size % 4 else "uint32"
    # With no declared type, any floating-point type may excuse the difference.
    dtypes = [buffer.dtype] if buffer.dtype else [*(d for d in _FLOATS if _could_be(d, one, other)), words]
    verdicts = [compare_results(values_in(one, dtype), [values_in(other, dtype)]) for dtype in dtypes]
    if any(verdict.outcome is not Outcome.FAULT for verdict in verdicts):
        return Agreement(Likeness.ROUNDING, buffer.name)
    if np.array_equal(np.sort(values_in(one, words)), np.sort(values_in(other, words))):
        return Agreement(Likeness.ORDER, buffer.name)
    return Agreement(Likeness.DIFFERENT, buffer.name, verdicts[0 if dtypes[0] == "float32" else -1])


def depends_on_fill(
    capsule: Capsule, zeroed: Path, again: Path, filled: Path, skip: Collection[str] = (), byte: int = 0xFF
) -> bool:
    """Return whether results change when never-written memory holds `byte` and not 0. `again` repeats the zeroed run.

    Bytes that were only copied, or left alone, are no change. `skip` names buffers to leave out.
    """
    for buffer in capsule.buffers:
        if buffer.name in skip or not (zeroed / buffer.file).exists():
            continue
        zero, same, fill = (values_in(folder / buffer.file, "uint8") for folder in (zeroed, again, filled))
        changed = (zero != fill) & ((zero != 0) | (fill != byte))
        # A sum of atomics is never the same twice, but the fill is a NaN, and that still shows.
        a, b, c = (values[: values.size // 4 * 4].view("u4") for values in (zero, same, fill))
        changed[: 4 * a.size] &= np.repeat((a == b) | (_is_nan(c) & ~_is_nan(a) & ~_is_nan(b)), 4)
        if changed.any():
            return True
    return False


def _is_nan(words: Array) -> Array:
    """In any floating-point format, going by a word's top bits."""
    found: Array = words & 0x7FF00000 == 0x7FF00000
    return found


def _could_be(dtype: str, one: Path, other: Path) -> bool:
    """Integers, read as floats, are tiny or NaN, and any two of those would pass as close."""
    first, second = values_in(one, dtype), values_in(other, dtype)
    bits = f"u{first.itemsize}"
    changed = np.flatnonzero(first.view(bits) != second.view(bits))[:65536]
    with np.errstate(invalid="ignore"):
        sizes = np.maximum(np.abs(first[changed].astype(float)), np.abs(second[changed].astype(float)))
    if first.itemsize == 2 and first.size % 2 == 0:
        a, b = (values.view("u4")[changed // 2] for values in (first, second))
        # These are halves of counters, or of 32-bit floats that hold whole numbers.
        if ((a >> 16 < 0x400) | (a >> 16 == 0xFFFF) | ((a | b) & 0xFF == 0)).all():
            return False
    floor = 1e-4 if dtype == "float16" else 1e-30
    return one.stat().st_size % first.itemsize == 0 and bool(changed.size) and bool(np.mean(sizes > floor) > 0.5)

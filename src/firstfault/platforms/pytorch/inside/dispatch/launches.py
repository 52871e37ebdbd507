"""Detect which arguments a Triton or CuPy kernel wrote, by comparing them with copies from before the launch.

This works on PyTorch's tensors and on CuPy's arrays alike, and imports neither.
"""

from dataclasses import dataclass
from typing import Any

MOST_BYTES_COPIED = 2 << 30  # for one launch


@dataclass(frozen=True)
class Effect:
    written: bool
    made: Any  # which elements it turned non-finite, or None if there are none
    survived: bool  # an element that was not finite still is not
    stored: bool  # it wrote a non-finite value, whatever was there before


def effect(before: Any, after: Any, arrays: Any) -> Effect:
    """`arrays` is the module that they belong to."""
    whole = {2: arrays.int16, 4: arrays.int32, 8: arrays.int64}[after.itemsize]
    changed, bad = before.view(whole) != after.view(whole), ~arrays.isfinite(after)
    # Arithmetic on a NaN changes its bits, so a new value is one in place of a finite one.
    was_finite = arrays.isfinite(before)
    made = bad & was_finite
    questions = (changed, made, bad & ~was_finite, bad & changed)
    written, any_made, survived, stored = arrays.stack([elements.any() for elements in questions]).tolist()
    return Effect(written, made if any_made else None, survived, stored)

"""Suggest the usual cause of an error pattern, only if a simple mistake in a formula would look different."""

import numpy as np

from firstfault.comparison.difference import Difference
from firstfault.comparison.number_types import is_number, widened
from firstfault.comparison.shapes.base import ErrorPattern
from firstfault.comparison.shapes.carries import lost_carry
from firstfault.comparison.shapes.where import ErrorRegion
from firstfault.model.comparison import How, Where
from firstfault.model.fault import Note
from firstfault.model.label import Label

_LEAST_TELLING_BLOCK = 32  # one boundary in 32 is such a multiple by chance
_LEAST_ON_EACH_SIDE = 8
_MOST_SHARE_FLIPPED = 0.01
_COULD_BE_A_CARRY = {How.OFFSET, How.OTHER, How.MOVED, How.PRECISION, How.BIT_FLIP}
_FOLLOW_THE_VALUE = {How.PRECISION, How.OVERFLOW, How.FLUSHED, How.MOVED}


def usual_cause(difference: Difference, place: ErrorRegion, pattern: ErrorPattern) -> str:
    """Return the cause that the evidence points to, or "" if it fits many."""
    if pattern.how in _COULD_BE_A_CARRY and (carry := lost_carry(difference)):
        # A scan of equal values that restarts in each block also repeats its first block.
        return f"{carry}; or {pattern.cause}" if pattern.how is How.MOVED and pattern.cause else carry
    if pattern.how in _FOLLOW_THE_VALUE:
        return pattern.cause
    if pattern.how is How.BIT_FLIP:  # a mask or a shift that is wrong changes one bit too, but in many values
        rare = difference.wrong.count <= max(1, _MOST_SHARE_FLIPPED * difference.wrong.size)
        return pattern.cause if rare and place.where in (Where.ISOLATED, Where.SCATTERED) else ""
    threshold = _threshold(difference)
    if place.where in (Where.ISOLATED, Where.SCATTERED):
        return threshold
    if place.where is Where.ALL:
        return threshold or pattern.cause
    block = (place.edge or 0) & -(place.edge or 0)
    if threshold and block < _LEAST_TELLING_BLOCK:
        return ""  # the values are in order, so a condition on them looks just like one on the index
    return _by_place(difference, place, pattern, block)


def _by_place(difference: Difference, place: ErrorRegion, pattern: ErrorPattern, block: int) -> str:
    aligned = block >= _LEAST_TELLING_BLOCK
    if place.period and place.period % 8 == 0 and difference.wrong.count <= 0.75 * difference.wrong.size:
        return "an index, mask or carry that is wrong for the same lanes of every block"
    if place.edge is None:
        return "" if pattern.how is How.ZERO else pattern.cause
    if pattern.how is How.ZERO:
        if place.where is Where.TAIL and aligned and difference.wrong.size - place.edge < block:
            return "a block count that was rounded down, or a vector loop with no remainder loop"
        return "a loop, grid or mask that stops short of the end"
    if not aligned:
        return pattern.cause
    if pattern.how is How.OFFSET:
        return "a wrong carry or offset from one block into the next"
    return pattern.cause or "an index, stride or bound that is wrong from that block on"


def _threshold(difference: Difference) -> str:
    """Describe the wrong values if their expected size or sign alone tells them from the right ones."""
    near = difference.background
    if not is_number(near.expected.dtype) or near.expected.dtype.kind == "c":
        return ""
    values, wrong = widened(near.expected), difference.wrong.holds(near.positions)
    # Zero often comes out right by luck, and so may a value that is within the tolerance.
    right = ~wrong & (values == widened(near.actual)) & (values != 0)
    if min(np.unique(values[wrong]).size, np.unique(values[right]).size) < _LEAST_ON_EACH_SIDE:
        return ""
    if np.median(np.abs(widened(near.actual)[wrong] / values[wrong] - 1)) < 0.01:
        return ""  # an error that grows with the value also leaves the tolerance at some point
    for keys, size in ((values, ""), (np.abs(values), " in size")):
        ours, others = keys[wrong], keys[right]
        above, below = ours.min() > others.max(), ours.max() < others.min()
        if above or below:
            side = f"above about {others.max():.3g}" if above else f"below about {others.min():.3g}"
            return f"a clamp, a threshold or a branch on the value: only values expected {side}{size} are wrong"
    return ""


def fitting_repeats(evidence: list[Note], how: How | None, *, repeats: bool) -> list[Note]:
    """Drop a usual cause that another run has ruled out: a flipped bit does not repeat, and a logic bug does."""
    ruled_out = repeats == (how is How.BIT_FLIP)
    return [note for note in evidence if not (ruled_out and note.label == Label.USUAL_CAUSE)]

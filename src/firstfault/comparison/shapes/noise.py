"""Tell rounding noise of lower precision, such as TF32's, from a small systematic error."""

import math

import numpy as np

from firstfault.comparison.difference import Difference, Sample
from firstfault.comparison.number_types import widened
from firstfault.comparison.shapes.base import ErrorPattern, nearly_all
from firstfault.comparison.shapes.formats import MOST_NOISE, slight
from firstfault.comparison.storage import Array, Positions
from firstfault.comparison.tolerance import root_mean_square
from firstfault.comparison.wrong_set import spread
from firstfault.model.comparison import How

_INPUT_TYPES = {7: "bfloat16", 10: "TF32 or float16"}  # by fraction bits
_LEAST_FOR_A_PATTERN, _LEAST_FOR_A_TYPE = 16, 64
_MOST_EXAMINED = 256  # so few that neighbours seldom round to the same narrow value
# Errors drawn at random lie 1.4 times as far from each other as from their middle.
_MOST_ROUGHNESS_OF_A_PATTERN, _LEAST_ROUGHNESS_OF_NOISE = 0.4, 1.0


def noisy(difference: Difference) -> ErrorPattern | None:
    """Recognise small errors in most values around the wrong ones, and whether they follow a pattern."""
    if difference.limits.format is None:
        return None
    errors, near = difference.errors, difference.surroundings
    if not nearly_all(slight(difference, widened(errors.expected), widened(errors.actual))):
        return None
    inside = (near.positions >= difference.wrong.first) & (near.positions <= difference.wrong.last)
    if difference.wrong.count < 16:  # too few to show where the noise starts and ends
        inside[:] = True
    expected, actual = widened(near.expected[inside]), widened(near.actual[inside])
    usable = np.isfinite(expected) & np.isfinite(actual) & (expected != 0)
    differs = usable & (expected != actual)
    if differs.sum() < max(3, usable.sum() / 2):
        return None
    expected, error = expected[differs], (actual - expected)[differs]
    noise = root_mean_square(error) / root_mean_square(expected)
    one_population = np.median(np.abs(error / expected)) > noise / 64
    if noise > MOST_NOISE or not one_population:
        return None

    size, roughness = f"{noise:.2g} times the values' size (RMS)", 0.0
    if error.size >= _LEAST_FOR_A_PATTERN:
        roughness, pattern = _pattern(difference, near.positions[inside][differs])
        if roughness < _MOST_ROUGHNESS_OF_A_PATTERN:
            detail = f"errors of {size} that {pattern}, unlike rounding noise"
            advice = "Check the formula, its constants, and any function that it approximates."
            return ErrorPattern(How.OTHER, "small, but not noise", detail, advice=advice)
    bits = -math.log2(noise) - 1.75  # two inputs rounded to n bits leave 2^-(n + 1.75) in a product
    detail = f"errors of {size}: about {round(bits)} good fraction bits"
    name = _INPUT_TYPES.get(round(bits))
    advice = ""
    if (
        name
        and error.size >= _LEAST_FOR_A_TYPE
        and roughness > _LEAST_ROUGHNESS_OF_NOISE
        and _is_like_a_sum(expected, error)
    ):
        advice = (
            f"The errors are random, and of the size that {name} inputs leave in a product. "
            "A small missing term can look the same: to tell, run again in full precision."
        )
    return ErrorPattern(How.PRECISION, f"only about {round(bits)} fraction bits are right", detail, advice=advice)


def _pattern(difference: Difference, positions: Positions) -> tuple[float, str]:
    """Find the order in which the errors change most smoothly: its roughness, and the order in words."""
    positions, shape = positions[spread(positions.size, _MOST_EXAMINED)], difference.wrong.shape
    expected, errors = _errors_at(difference, positions)
    found = []
    for kind, error in enumerate(errors):
        if nearly_all(error > 0) or nearly_all(error < 0):
            return 0.0, "all lie on one side"
        ordered = error[np.argsort(expected)][np.unique(np.sort(expected), return_index=True)[1]]
        if ordered.size >= _LEAST_FOR_A_PATTERN:
            found.append((_roughness(ordered[1:], ordered[:-1]), "follow the expected value"))
        for axis in (axis for axis, length in enumerate(shape) if length > 1):
            stride = math.prod(shape[axis + 1 :])
            beside = positions + np.where(positions // stride % shape[axis], -stride, stride)
            found.append((_roughness(error, _errors_at(difference, beside)[1][kind]), f"run along axis {axis}"))
    return min(found)


def _errors_at(difference: Difference, positions: Positions) -> tuple[Array, tuple[Array, Array]]:
    """Return the expected values, and their absolute and relative errors."""
    sample = Sample.at(positions, difference.expected, difference.actual)
    expected, actual = widened(sample.expected), widened(sample.actual)
    return expected.real, (np.nan_to_num((actual - expected).real), np.nan_to_num((actual / expected - 1).real))


def _roughness(errors: Array, neighbours: Array) -> float:
    from_the_middle = np.median(np.abs(errors - np.median(errors)))
    return float(np.median(np.abs(errors - neighbours)) / from_the_middle) if from_the_middle else 0.0


def _is_like_a_sum(expected: Array, error: Array) -> bool:
    """Return whether the errors lean neither way and have tails, as sums of many roundings do and one does not."""
    has_tails = np.abs(error).max() > 2 * root_mean_square(error)
    return bool(has_tails) and all(0.3 < (part.real > 0).mean() < 0.7 for part in (error, error / expected))

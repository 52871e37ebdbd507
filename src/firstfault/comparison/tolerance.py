"""Choose the tolerance (rtol, atol, ULP) for comparing floats.

The default has a relative part, set by the type, and an absolute part for sums that cancel. The absolute part is
granted only on evidence: rounding noise that reaches values near zero also shows in the last bits of larger values,
so its scale is taken from the values that differ by rounding alone. Masks, outliers and other exact values then widen
nothing. It is withdrawn if the errors that it would excuse do not look like that same noise, so an error among tiny
values has nothing to hide behind.
"""

import math
from dataclasses import dataclass

import numpy as np

from firstfault.comparison.number_types import FloatFormat, widened
from firstfault.comparison.storage import Array, Flags
from firstfault.model.comparison import AppliedTolerance
from firstfault.model.errors import InputError

# By the least number of fraction bits: the relative and the absolute allowance, in epsilons. Wide types accumulate in
# their own precision; narrow ones mostly accumulate in float32 and round once. TF32 noise is about 2,400 of float32's.
_EPSILONS = ((52, 4096, 4096), (23, 256, 256), (10, 4, 8), (7, 2, 4), (0, 1, 0.25))
_ENOUGH_FOR_A_SPREAD = 16
_ENOUGH_FOR_A_PATTERN = 8
_MOST_NOISE_RATIO = 16  # between the usual error near zero and that of larger values


@dataclass(frozen=True)
class Tolerance:
    """What the user asked for. With nothing set, it follows the type and the data."""

    rtol: float | None = None
    atol: float | None = None
    ulp: int | None = None
    exact: bool = False

    def __post_init__(self) -> None:
        for name, value in (("rtol", self.rtol), ("atol", self.atol), ("ulp", self.ulp)):
            if value is not None and not 0 <= value < math.inf:
                raise InputError(f"--{name} must be a finite number, 0 or more, not {value}")
            if value is not None and self.exact:
                raise InputError(f"--exact and --{name} contradict each other", fix="give only one of them")

    @property
    def is_default(self) -> bool:
        return self == Tolerance()


@dataclass(frozen=True)
class Limits:
    """What applies to one pair of arrays. `rtol` and `atol` may have a value for each column."""

    rule: str
    reason: str
    format: FloatFormat | None = None  # the coarser of the two; None unless there are floats
    rtol: float | Array = 0.0
    atol: float | Array = 0.0
    ulp: int = 0

    @property
    def by_column(self) -> bool:
        return isinstance(self.rtol, np.ndarray)

    def allowed(self, expected: Array) -> Array:
        """The largest error that any column allows for these values."""
        allowed: Array = np.max(self.atol) + np.max(self.rtol) * np.abs(expected)
        return allowed

    def applied(self) -> AppliedTolerance:
        if self.rule == "exact":
            return AppliedTolerance(rule=self.rule)
        rtol, atol = float(np.max(self.rtol)), float(np.max(self.atol))
        return AppliedTolerance(rule=self.rule, rtol=rtol, atol=atol, ulp=self.ulp or None)

    def __str__(self) -> str:
        parts = [
            f"{name} {'up to ' if self.by_column else ''}{np.max(value):.3g}"
            for name, value in (("rtol", self.rtol), ("atol", self.atol), ("ulp", self.ulp))
            if np.any(value)
        ]
        return f"{', '.join(parts) or 'exact'}: {self.reason}"


EXACT_TYPES = Limits("exact", "only floating-point values have a tolerance")


def given_limits(tolerance: Tolerance, floats: FloatFormat) -> Limits:
    rule = "exact" if tolerance.exact else "given"
    return Limits(rule, "as asked", floats, tolerance.rtol or 0.0, tolerance.atol or 0.0, tolerance.ulp or 0)


def default_limits(floats: FloatFormat, expected: Array, actual: Array) -> Limits:
    """From a sample of both sides."""
    if floats.fraction_bits < 2:  # one step of FP4, or of an E8M0 scale, is up to a factor of two
        return Limits("default", f"the default for {floats.name}", floats)
    relative, absolute = next(row[1:] for row in _EPSILONS if floats.fraction_bits >= row[0])
    rtol, share = relative * floats.epsilon, absolute * floats.epsilon
    converted = expected.dtype != actual.dtype
    expected, actual = widened(expected), widened(actual)
    finite = np.isfinite(expected) & np.isfinite(actual)
    expected, actual = expected[finite], actual[finite]

    error = np.abs(actual - expected)
    one_step = (error <= floats.smallest_step) & (expected != 0) & (actual != 0)
    rounded = (error > 0) & ((error <= rtol * np.abs(expected)) | one_step)
    scale = _spread(expected[rounded], expected[error > 0])
    # A few outliers hide any error in their last bits. They justify their own rounding, but no long sum of their size.
    scale = min(scale, max(2 * root_mean_square(expected[error > 0]), scale / 32))
    beyond = ~rounded & (error > rtol * np.abs(expected) + share * scale)
    excused = (error > 0) & ~rounded & ~beyond
    usual = share * float(np.median(np.abs(expected))) if expected.size else 0.0
    if _unlike_noise(expected[excused], actual[excused], root_mean_square(error[rounded]), usual):
        scale = 0.0
    else:
        scale = max(scale, _scale_of_residues(expected, actual, beyond, floats))
    atol = max(share * scale, floats.smallest_step if converted or rounded.any() else 0.0)
    reason = f"the default for {floats.name}" + (f" at a scale of {scale:.3g}" if scale else "")
    return Limits("default", reason, floats, rtol, atol)


def root_mean_square(values: Array) -> float:
    sizes = np.abs(values)
    largest = sizes.max(initial=0)
    return float(largest * np.sqrt(np.mean(np.square(sizes / largest)))) if largest else 0.0


def _spread(values: Array, among: Array) -> float:
    """Data that clusters far from zero has not cancelled, so its mean does not count."""
    return root_mean_square(values - np.median(among.real) if values.size >= _ENOUGH_FOR_A_SPREAD else values)


def _unlike_noise(expected: Array, actual: Array, noise: float, usual_allowance: float) -> bool:
    """Whether these errors in small values are much larger than the noise in the others, or follow one rule."""
    if np.unique(expected).size < _ENOUGH_FOR_A_PATTERN:
        return False
    change = actual - expected
    if np.median(np.abs(change)) > _MOST_NOISE_RATIO * noise:
        return True
    factor, offset = _shared(actual / expected), _shared(change)
    return (factor != 0 and abs(factor - 1) > 0.01) or abs(offset) > usual_allowance > 0


def _shared(values: Array) -> complex:
    """The finite value that most of these are close to, or 0."""
    middle = complex(np.sort(values)[values.size // 2])
    return middle if np.isfinite(middle) and np.isclose(values, middle, rtol=1e-3, atol=0).mean() > 0.6 else 0


def _scale_of_residues(expected: Array, actual: Array, beyond: Flags, floats: FloatFormat) -> float:
    """The data's typical size, if what still differs is what rounding leaves of a zero, like sin(pi); else 0."""
    if not beyond.any() or floats.fraction_bits < 23:
        return 0.0
    sizes = np.maximum(np.abs(expected), np.abs(actual))
    typical = float(np.median(np.unique(sizes[sizes > 0])))  # a mask value counts once
    rounding = floats.epsilon * typical
    small = (sizes > 0) & (sizes <= 16 * rounding)
    residues = beyond & small & (sizes >= rounding / 256)
    if 2 * residues.sum() <= small.sum():
        return 0.0
    ratios = actual[residues] / expected[residues]
    systematic = ratios.size >= 4 and np.isfinite(ratios[0]) and np.allclose(ratios, ratios[0], rtol=1e-3, atol=0)
    return 0.0 if systematic else typical

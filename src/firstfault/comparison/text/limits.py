"""Choose the tolerance for printed numbers, allowing for the digits that were printed."""

from dataclasses import replace

import numpy as np

from firstfault.comparison.number_types import float_format, named_format
from firstfault.comparison.storage import Array
from firstfault.comparison.text.numerals import Printing
from firstfault.comparison.tolerance import EXACT_TYPES, Limits, Tolerance, default_limits, given_limits

# With fewer digits, 0.5 against 0.6 would pass. Against an array only half a unit is at stake, so one fewer will do.
_LEAST_DIGITS_ROUNDED = 4

Side = tuple[Array, Printing | None]  # a sample of the values, and how they were printed if they were


def printed_limits(expected: Side, actual: Side, tolerance: Tolerance) -> Limits:
    """For one quantity: the default for its type, and the rounding of the last printed digit."""
    formats = [
        printing.format(values) if printing else float_format(values.dtype) for values, printing in (expected, actual)
    ]
    floats = min(filter(None, formats), key=lambda found: found.fraction_bits)
    if not tolerance.is_default:
        return given_limits(tolerance, floats)
    with np.errstate(all="ignore"):
        limits = default_limits(floats, expected[0], actual[0])
    printings = [printing for _, printing in (expected, actual) if printing]
    least_digits = _LEAST_DIGITS_ROUNDED - (len(printings) == 1)
    rounded = [printing for printing in printings if printing.digits >= least_digits]
    rtol = limits.rtol + sum(printing.relative for printing in rounded)
    atol = limits.atol + sum(printing.absolute for printing in rounded)
    return Limits("default", f"the default for {floats.name}, and the last printed digit", floats, rtol, atol)


def joined(parts: list[tuple[Array, Limits]], columns: int) -> Limits:
    """Limits for each column, from those of groups of columns. A column in no group is compared exactly."""
    rtol, atol = np.zeros(columns), np.zeros(columns)
    for members, limits in parts:
        rtol[members], atol[members] = limits.rtol, limits.atol
    if not parts:
        return replace(EXACT_TYPES, format=named_format("float64"))
    coarsest = max((limits for _, limits in parts), key=lambda limits: float(limits.rtol))
    if len(parts) == 1 and parts[0][0].size == columns:
        return coarsest
    return replace(coarsest, rtol=rtol, atol=atol)

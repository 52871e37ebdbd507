"""Parse numbers as programs and spreadsheets print them, and measure their printed precision."""

import math
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from firstfault.comparison.number_types import FloatFormat, named_format
from firstfault.comparison.storage import Array

_SPACES = " \u00a0\u202f'\u2019"
_SPELLED = {
    decimal: re.compile(
        rf"[+-]?(?:(?:[1-9]\d{{0,2}}(?:[{grouping}{_SPACES}]\d{{3}})+|\d+)(?:[{decimal}]\d*)?|[{decimal}]\d+)"
        r"(?:[eEdD][+-]?\d+)?"
    )
    for decimal, grouping in ((".", ","), (",", "."))
}
_PLAIN = {".": str.maketrans("dD", "ee", "," + _SPACES), ",": str.maketrans("dD,", "ee.", "." + _SPACES)}
_NAN = re.compile(r"[+-]?(?:nan(?:\(\w*\))?|1\.#(?:qnan|snan|ind)\d*)|#(?:n/a|num!|div/0!|value!)|n/?a", re.IGNORECASE)
_INFINITY = re.compile(r"([+-]?)(?:inf(?:inity)?|∞|1\.#inf\d*)", re.IGNORECASE)
_FLOAT32_DIGITS = 9


def plain(cell: str, decimal: str = ".") -> str | None:
    """The cell as Python spells that number, or None if it is not one."""
    cell = cell.strip().replace("−", "-")
    if cell.startswith("(") and cell.endswith(")"):
        cell = "-" + cell[1:-1]
    elif cell.endswith("-"):
        cell = "-" + cell[:-1]
    if _SPELLED[decimal].fullmatch(cell):
        return cell.translate(_PLAIN[decimal])
    if _NAN.fullmatch(cell):
        return "nan"
    return f"{match[1]}inf" if (match := _INFINITY.fullmatch(cell)) else None


def number_or_nan(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def is_whole(numeral: str) -> bool:
    return numeral.lstrip("+-").isdecimal()


@dataclass(frozen=True)
class Printing:
    """How some numbers were rounded for print: to a number of decimals, or of significant digits."""

    digits: int = 0  # the most significant digits shown
    absolute: float = 0.0  # half a unit in the last place
    relative: float = 0.0

    @classmethod
    def of(cls, numerals: Iterable[str]) -> "Printing":
        decimals: Counter[int] = Counter()
        digits: Counter[int] = Counter()
        whole = True
        for numeral in numerals:
            mantissa, _, exponent = numeral.strip().lower().lstrip("+-").partition("e")
            if mantissa.strip("0.") and mantissa[-1] not in "nfy":  # zeros, NaN and infinity show nothing
                whole &= is_whole(numeral.strip())
                decimals[len(mantissa.partition(".")[2]) - int(exponent[:6] or 0)] += 1
                digits[len(mantissa.replace(".", "").lstrip("0"))] += 1
        if whole:
            return cls()
        # Trailing zeros are often dropped, so the format is whichever limit more of the numbers reach.
        if decimals[max(decimals)] >= digits[max(digits)]:
            return cls(max(digits), absolute=0.501 * 10.0 ** min(-max(decimals), 300))
        return cls(max(digits), relative=0.501 * 10.0 ** (1 - max(digits)))

    def format(self, values: Array) -> FloatFormat:
        """Printed numbers count as float32 unless they show that they were more."""
        with np.errstate(over="ignore"):
            narrowed = values.astype(np.float32)
        beyond_float32 = self.digits > _FLOAT32_DIGITS and not np.allclose(
            narrowed, values, rtol=max(10.0 ** (1 - self.digits), 1e-15), atol=self.absolute, equal_nan=True
        )
        return named_format("float64" if beyond_float32 else "float32")

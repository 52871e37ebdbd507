"""Compare text line by line: words and integers exactly, other numbers within a tolerance."""

import re
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice, zip_longest

import numpy as np

from firstfault.comparison.arrays import placed
from firstfault.comparison.difference import Difference, measure
from firstfault.comparison.finding import Finding
from firstfault.comparison.shapes.base import ErrorPattern
from firstfault.comparison.shapes.how import classify_error
from firstfault.comparison.shapes.where import find_region
from firstfault.comparison.text.limits import joined, printed_limits
from firstfault.comparison.text.numerals import Printing, is_whole
from firstfault.comparison.tolerance import Tolerance
from firstfault.comparison.wrong_set import WrongSet, spread
from firstfault.model.cause import Outcome
from firstfault.model.comparison import Comparison, How
from firstfault.model.fault import Note
from firstfault.model.label import Label
from firstfault.model.wording import counted

Lines = Callable[[], Iterable[str]]

# Digits inside a word, a hash or a dotted version are not a number. A unit may follow a decimal point: 1.5ms.
_NUMBER = re.compile(
    r"(?<![\w.])([+-]?(?:(?:\d+\.\d*|\.\d+)(?:[eE][+-]?\d{1,4})?(?!\.?\d)|(?:\d+(?:[eE][+-]\d{1,4})?|nan|inf)(?!\.?\w)))",
    re.ASCII | re.IGNORECASE,
)
_MOST_CONTEXT = 1 << 15  # numbers kept from lines that are the same on both sides
_MOST_QUANTITIES = 2000
_NUMERALS_KEPT = 1000
_WIDTH_SHOWN = 96


@dataclass
class _Quantity:
    """The numbers that stand at one place in lines of one wording."""

    members: "array[int]" = field(default_factory=lambda: array("q"))
    numerals: tuple[list[str], list[str]] = field(default_factory=lambda: ([], []))


class _Numbers:
    """The pairs of numbers from lines whose words agree."""

    def __init__(self) -> None:
        self.lines, self.sides = array("q"), (array("d"), array("d"))
        self.quantities: defaultdict[tuple[str, int], _Quantity] = defaultdict(_Quantity)

    def add(self, line: int, expected: str, actual: str) -> bool:
        """False if the lines differ in something that has no tolerance."""
        ours, theirs = _NUMBER.split(expected), _NUMBER.split(actual)
        if len(ours) == 1 or list(map(str.split, ours[::2])) != list(map(str.split, theirs[::2])):
            return expected == actual
        wording = "".join("".join(ours[::2]).split())
        has_words = any(map(str.isalpha, wording))
        same_integers = True
        for place, pair in enumerate(zip(ours[1::2], theirs[1::2], strict=True)):
            if is_whole(pair[0]) and is_whole(pair[1]):
                if pair[0].lstrip("+0") == pair[1].lstrip("+0"):
                    continue
                same_integers = False
            else:
                key = (wording, place if len(ours) < 16 else 0) if has_words else ("", 0)
                known = key in self.quantities or len(self.quantities) < _MOST_QUANTITIES
                quantity = self.quantities[key if known else ("", 1)]
                quantity.members.append(len(self.lines))
                if len(quantity.members) <= _NUMERALS_KEPT:
                    quantity.numerals[0].append(pair[0])
                    quantity.numerals[1].append(pair[1])
            self.lines.append(line)
            self.sides[0].append(float(pair[0]))
            self.sides[1].append(float(pair[1]))
        return same_integers

    def measured(self, tolerance: Tolerance) -> Difference:
        expected, actual = (np.frombuffer(side) for side in self.sides)
        parts = []
        for quantity in self.quantities.values():
            members = np.frombuffer(quantity.members, np.int64)
            sample, (ours, theirs) = members[spread(members.size, _MOST_CONTEXT)], map(Printing.of, quantity.numerals)
            parts.append((members, printed_limits((expected[sample], ours), (actual[sample], theirs), tolerance)))
        return measure(expected, actual, joined(parts, expected.size))


def compare_lines(expected: Lines, actual: Lines, tolerance: Tolerance, noun: str = "line") -> Finding:
    numbers, unlike, lengths = _Numbers(), array("q"), [0, 0]
    changed = 0
    for line, pair in enumerate(zip_longest(_trimmed(expected()), _trimmed(actual()))):
        lengths = [length + (side is not None) for length, side in zip(lengths, pair, strict=True)]
        changed += pair[0] != pair[1]
        if pair[0] == pair[1] and len(numbers.lines) > _MOST_CONTEXT:
            continue
        if None in pair or not numbers.add(line, *pair):
            unlike.append(line)

    total, wrong_lines = max(lengths), np.array(unlike, np.int64)
    comparison, pattern, notes = Comparison(total=total, shape=[total]), ErrorPattern(How.OTHER, "", ""), []
    if numbers.lines and changed:
        with np.errstate(all="ignore"):
            difference = numbers.measured(tolerance)
            by_number = np.frombuffer(numbers.lines, np.int64)[difference.wrong.leading(difference.wrong.count)]
            if by_number.size and np.isin(wrong_lines, by_number).all():
                pattern = classify_error(difference, printed=True)
                notes.append(Note(pattern.detail, "how"))
        wrong_lines = np.union1d(wrong_lines, by_number)
        comparison.tolerance = difference.limits.applied()
        notes.append(Note(f"{difference.limits}; words and integers exactly", Label.TOLERANCE))
    comparison.count = wrong_lines.size
    if not wrong_lines.size:
        state = f"agree; {changed:,} differ within the tolerance" if changed else "are equal"
        return Finding(Outcome.CLEAN, f"the texts, of {counted(total, noun)}, {state}", comparison, notes)

    wrong = WrongSet.of((total,), wrong_lines)
    finding = placed(wrong, find_region(wrong, lambda _: 1.0), pattern, comparison, noun)
    finding.evidence[1:1] = [_first_difference(expected, actual, wrong.first, noun), *notes]
    if lengths[0] != lengths[1]:
        finding.summary = f"expected {counted(lengths[0], noun)}, actual {lengths[1]:,}; {finding.summary}"
    return finding


def _trimmed(lines: Iterable[str]) -> Iterator[str]:
    """Without the white space at the end of each line, and of the text."""
    blanks = 0
    for line in lines:
        if line := line.rstrip():
            yield from [""] * blanks
            yield line
        blanks = 0 if line else blanks + 1


def _first_difference(expected: Lines, actual: Lines, index: int, noun: str) -> Note:
    ours, theirs = (next(islice(_trimmed(side()), index, None), None) for side in (expected, actual))
    alike = next((at for at, pair in enumerate(zip(ours or "", theirs or "", strict=False)) if pair[0] != pair[1]), 0)
    start = max(alike - _WIDTH_SHOWN // 2, 0)

    def excerpt(line: str | None) -> str:
        if line is None:
            return f"(no such {noun})"
        return (
            ("..." if start else "")
            + line[start : start + _WIDTH_SHOWN]
            + ("..." if len(line) > start + _WIDTH_SHOWN else "")
        )

    lines = [f"expected  {excerpt(ours)}", f"actual    {excerpt(theirs)}"]
    return Note(f"index {index}, which is {noun} {index + 1:,}", Label.FIRST, lines=lines)

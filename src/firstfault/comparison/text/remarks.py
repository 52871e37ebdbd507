"""Compare the titles, comments, footers and indices of two tables, or list them as not checked."""

from collections.abc import Iterator, Sequence
from functools import partial

from firstfault.comparison.finding import Finding
from firstfault.comparison.metadata import IGNORE_METADATA, add_difference, listed
from firstfault.comparison.text.lines import compare_lines
from firstfault.comparison.text.numerals import plain
from firstfault.comparison.text.sheet import Sheet
from firstfault.comparison.text.survey import Remark, Survey
from firstfault.comparison.tolerance import Tolerance
from firstfault.model.label import Label
from firstfault.model.wording import counted


def name_the_rest(finding: Finding, found: Survey) -> None:
    """List as not checked all of a sheet that has no counterpart, as against an array."""
    finding.not_checked += [*_index(found.sheet), *found.left_out(), *_named(found.sheet, found.remarks)]


def compare_the_rest(
    finding: Finding, ours: Survey, theirs: Survey, tolerance: Tolerance, *, ignores_metadata: bool
) -> None:
    """Add to the finding for two tables' data whatever else differs, and what was left out."""
    sides = ours, theirs
    if not (ours.sheet.index and theirs.sheet.index):
        finding.not_checked += [*_index(ours.sheet), *_index(theirs.sheet)]
    elif ours.shape[0] == theirs.shape[0]:
        labels = compare_lines(partial(_labels, ours.sheet), partial(_labels, theirs.sheet), tolerance, "row")
        if labels.differs:
            add_difference(
                finding, f"the index differs in {counted(labels.comparison.count or 0, 'row')}", _pair(labels)
            )
        elif (names := [_index_names(side.sheet) for side in sides])[0] != names[1]:
            add_difference(finding, f"the index is called {names[1]!r}, not {names[0]!r}", [])

    # Titles that only one file has are a matter of how it was saved. Anything else is compared.
    both = all(side.remarks for side in sides)

    def counts(remark: Remark) -> bool:
        return remark.is_data or (not ignores_metadata and (both or not remark.is_above))

    expected, actual = ([remark.text for remark in side.remarks if counts(remark)] for side in sides)
    around = compare_lines(lambda: expected, lambda: actual, tolerance)
    if around.differs:
        numbers = [[remark.text for remark in side.remarks if remark.is_data] for side in sides]
        step = IGNORE_METADATA if numbers[0] == numbers[1] else None
        add_difference(finding, "the lines outside the main table differ", _pair(around), step)
    for side in sides:
        finding.not_checked += side.left_out() + _named(side.sheet, [one for one in side.remarks if not counts(one)])


def _labels(sheet: Sheet) -> Iterator[str]:
    return (" | ".join(plain(cell, sheet.decimal) or cell.strip() for cell in row) for row in sheet.labels())


def _index_names(sheet: Sheet) -> str:
    return " ".join((sheet.names or [])[: len(sheet.index)]).strip()


def _pair(finding: Finding) -> list[str]:
    return next(note.lines for note in finding.evidence if note.label == Label.FIRST)


def _index(sheet: Sheet) -> list[str]:
    columns = "column" if len(sheet.index) == 1 else f"{len(sheet.index)} columns"
    return [f"the first {columns} of {sheet.text.name}, taken for an index"] if sheet.index else []


def _named(sheet: Sheet, remarks: Sequence[Remark]) -> list[str]:
    lines = f"{counted(len(remarks), 'line')} outside the table of {sheet.text.name}"
    return [f"{lines}: {listed([remark.text for remark in remarks])}"] if remarks else []

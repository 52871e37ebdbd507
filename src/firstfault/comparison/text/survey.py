"""Collect the parts of a table that are not data, and resolve ambiguous layouts by the other side's shape."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import product

from firstfault.comparison.text.layout import counts_from, numbers_in, usual_length
from firstfault.comparison.text.numerals import is_whole, plain
from firstfault.comparison.text.rows import BLANKS, Row, filled, is_empty
from firstfault.comparison.text.sheet import Sheet
from firstfault.model.wording import counted

_MOST_FOOTER_ROWS = 30
_MOST_INDEX_COLUMNS = 4


@dataclass(frozen=True)
class Remark:
    """A line outside the table: a title, a comment, a footer, or a row of another table."""

    text: str
    is_data: bool  # mostly numbers
    is_above: bool


@dataclass(frozen=True)
class Survey:
    sheet: Sheet
    full_rows: int
    empty_rows: int
    remarks: list[Remark]
    guess: str = ""  # what was left out so that the shapes would fit

    @property
    def shape(self) -> tuple[int, int]:
        return self.full_rows + self.empty_rows * self.sheet.keeps_empty_rows, len(self.sheet.columns)

    def left_out(self) -> list[str]:
        """Name the cells that are neither data nor remarks."""
        parts, sheet = [], self.sheet
        if self.empty_rows and not sheet.keeps_empty_rows:
            parts.append(counted(self.empty_rows, "empty row"))
        gaps = sheet.columns[-1] + 1 - len(sheet.columns) - len(sheet.index)
        if gaps and sheet.separator != "|":  # Markdown's rows begin with a bar
            parts.append(counted(gaps, "empty column"))
        return [f"{part} of {sheet.text.name}" for part in parts] + ([self.guess] if self.guess else [])


def survey(sheet: Sheet) -> Survey:
    """Count a sheet's rows and collect its remarks, in one pass."""
    comments: list[str] = []
    footer: list[Row] = []
    above, full, total, before_footer = None, 0, 0, (0, 0)
    is_footer = _footer_test(sheet)
    for row in sheet.below_lead(comments):
        above = len(comments) if above is None else above
        total += 1
        if is_empty(row):
            continue
        full += 1
        if before_footer[0] and len(footer) < _MOST_FOOTER_ROWS and is_footer(row):
            footer.append(row)
        else:
            footer, before_footer = [], (full, total)
    if footer:
        full, total = before_footer
        sheet = replace(sheet, footer=total)
    separator = None if sheet.separator == BLANKS else sheet.separator
    said = [line.strip().lstrip("#").split(separator) for line in comments]
    parts = ((said[: above or 0], True), (sheet.titles, True), (said[above or 0 :], False), (footer, False))
    remarks = [_remark(row, sheet.decimal, is_above) for rows, is_above in parts for row in rows if not is_empty(row)]
    return Survey(sheet, full, total - full, remarks)


def _footer_test(sheet: Sheet) -> Callable[[Row], bool]:
    """A footer begins with a word, and has too few cells, or a word where the rows above have a number."""
    first = sheet.sample[0] if sheet.sample else []
    numbered = bool(numbers_in(first[:1], sheet.decimal))
    length = usual_length(sheet.sample) if sheet.sample and not numbered else len(first)

    def is_footer(row: Row) -> bool:
        if not row[0][:1].isalpha() or plain(row[0], sheet.decimal) is not None:
            return False
        return len(row) != length or (numbered and filled(row) == 1 < length)

    return is_footer


def _remark(row: Row, decimal: str, is_above: bool) -> Remark:
    cells = [plain(cell, decimal) or cell.strip() for cell in row if cell.strip()]
    text = re.sub(r"[,;]?\s+", " ", " ".join(cells))  # the same, whichever separator the file has
    return Remark(text, 2 * len(numbers_in(row, decimal)) >= len(cells) > 1 or plain(text) is not None, is_above)


def fitted_to_shape(found: Survey, fits: Callable[[tuple[int, int]], bool]) -> Survey:
    """Choose the first way to read a sheet whose shape fits an array's, or else the plainest."""
    sheets = (*_column_choices(found.sheet), *_named_indices(found.sheet))
    return next((choice for choice in _choices(found, sheets) if fits(choice.shape)), found)


def fitted_together(ours: Survey, theirs: Survey) -> tuple[Survey, Survey]:
    """Choose the first ways to read two sheets that give them one shape, or else the plainest."""
    one, other = ours.sheet, theirs.sheet
    if one.names is other.names is None and one.columns != other.columns and _length(one) == _length(other):
        ours, theirs = (replace(side, sheet=_with_empty_columns(side.sheet)) for side in (ours, theirs))
    choices = (list(_choices(side, tuple(_column_choices(side.sheet)))) for side in (ours, theirs))
    return next(((left, right) for left, right in product(*choices) if left.shape == right.shape), (ours, theirs))


def _length(sheet: Sheet) -> int:
    return usual_length(sheet.sample) if sheet.sample else 1


def _with_empty_columns(sheet: Sheet) -> Sheet:
    return replace(sheet, columns=tuple(range(len(sheet.index), max(_length(sheet), sheet.columns[-1] + 1))))


def _column_choices(sheet: Sheet) -> Iterator[Sheet]:
    yield sheet
    if sheet.index:
        yield sheet.with_index_as_data()
    if sheet.names is None:
        yield _with_empty_columns(sheet)


def _named_indices(sheet: Sheet) -> Iterator[Sheet]:
    """Take the first columns for an index, if they hold words or named integers that tell the rows apart."""
    rows = [row for row in sheet.sample if len(row) > sheet.columns[-1]]
    for count, at in enumerate(sheet.columns[:-1][:_MOST_INDEX_COLUMNS], 1):
        numbers = numbers_in([row[at] for row in rows], sheet.decimal)
        if numbers and not (sheet.names and all(map(is_whole, numbers))):
            return
        index = (*sheet.index, *sheet.columns[:count])
        if not numbers or len({tuple(row[at] for at in index) for row in rows}) == len(rows):
            yield replace(sheet, index=index, columns=sheet.columns[count:])


def _choices(found: Survey, sheets: tuple[Sheet, ...]) -> Iterator[Survey]:
    for keeps in (True, False) if found.empty_rows else (False,):
        yield from (replace(found, sheet=replace(sheet, keeps_empty_rows=keeps)) for sheet in sheets)
        for sheet in filter(_begins_with_column_numbers, sheets):
            lead, footer = [*sheet.lead, sheet.sample[0]], sheet.footer and sheet.footer - 1
            headed = replace(sheet, lead=lead, footer=footer, keeps_empty_rows=keeps)
            guess = f"the first row of {sheet.text.name}, taken for pandas' column numbers"
            yield replace(found, sheet=headed, full_rows=found.full_rows - 1, guess=guess)


def _begins_with_column_numbers(sheet: Sheet) -> bool:
    """Return whether the first row is 0, 1, 2 ..., and unlike the data below it."""
    if sheet.names or len(sheet.sample) < 2 or any(len(row) <= sheet.columns[-1] for row in sheet.sample[:2]):
        return False
    first, second = ([row[at] for at in sheet.columns] for row in sheet.sample[:2])
    if not counts_from(0, first):
        return False
    if all(is_whole(cell.strip()) for cell in second) and not sheet.index:
        return len(first) > 2 and not counts_from(len(first), second) and not counts_from(1, second)
    return sheet.separator != BLANKS or sheet.text.is_spreadsheet

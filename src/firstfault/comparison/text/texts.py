"""Compare text as a numeric table if it is one, and otherwise line by line."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

from firstfault.comparison.entries import Text
from firstfault.comparison.finding import Finding
from firstfault.comparison.storage import Array
from firstfault.comparison.text.lines import compare_lines
from firstfault.comparison.text.numerals import plain
from firstfault.comparison.text.remarks import compare_the_rest, name_the_rest
from firstfault.comparison.text.rows import Row
from firstfault.comparison.text.sheet import Sheet, read_sheet
from firstfault.comparison.text.survey import fitted_to_shape, fitted_together, survey
from firstfault.comparison.text.tables import NotATable, compare_tables, is_listing_of, read_table
from firstfault.comparison.tolerance import Tolerance
from firstfault.model.cause import Outcome
from firstfault.model.errors import InputError
from firstfault.model.fault import Note


def compare_with_array(expected: Text | Array, actual: Text | Array, tolerance: Tolerance) -> Finding:
    """Compare a table with an array, in either order."""
    text = next(side for side in (expected, actual) if isinstance(side, Text))
    array = next(side for side in (expected, actual) if not isinstance(side, Text))
    sheet = read_sheet(text, array.shape[-1] if array.ndim > 1 else 1)
    if sheet is None:
        raise InputError(f"{text.name} holds no rows of numbers to compare with an array")
    found = fitted_to_shape(survey(sheet), partial(is_listing_of, array))
    table = read_table(found.sheet)
    finding = compare_tables(table, array, tolerance) if text is expected else compare_tables(array, table, tolerance)
    name_the_rest(finding, found)
    return finding


def compare_texts(expected: Text, actual: Text, tolerance: Tolerance, *, ignores_metadata: bool = False) -> Finding:
    spreadsheets = expected.is_spreadsheet or actual.is_spreadsheet
    if spreadsheets or _remarks(expected) == _remarks(actual):
        ours = read_sheet(expected)
        theirs = ours and read_sheet(actual, len(ours.columns))
        if ours and theirs and spreadsheets:
            sides = fitted_together(survey(read_sheet(expected, len(theirs.columns)) or ours), survey(theirs))
            if sides[0].full_rows or sides[1].full_rows:
                finding = _compare_sheets(sides[0].sheet, sides[1].sheet, tolerance)
                compare_the_rest(finding, *sides, tolerance, ignores_metadata=ignores_metadata)
                return finding
        elif ours and theirs and (ours.lead, ours.columns) == (theirs.lead, theirs.columns):
            with suppress(NotATable):
                tables = [
                    read_table(replace(one.with_index_as_data(), keeps_empty_rows=True)) for one in (ours, theirs)
                ]
                if tables[0].values.shape == tables[1].values.shape:
                    return compare_tables(tables[0], tables[1], tolerance)
    return compare_lines(expected.lines, actual.lines, tolerance)


def _remarks(text: Text) -> list[str]:
    """What a table would skip. Outside a spreadsheet these are lines of output like any other."""
    return [
        line.rstrip()
        for line in text.lines()
        if line.lstrip().startswith(("#", "sep=", "```")) or (not any(map(str.isalnum, line)) and line.strip())
    ]


def _compare_sheets(expected: Sheet, actual: Sheet, tolerance: Tolerance) -> Finding:
    order = None
    if expected.header and actual.header:
        ours, theirs = (column_names(header) for header in (expected.header, actual.header))
        if sorted(ours) != sorted(theirs) or (ours != theirs and len(set(ours)) < len(ours)):
            summary = f"the columns differ: expected {_listed(expected.header)}; actual {_listed(actual.header)}"
            return Finding(Outcome.FAULT, summary)
        if ours != theirs:
            order = [theirs.index(name) for name in ours]
    try:
        tables = read_table(expected), read_table(actual)
        reordered = tables[1].taking(order) if order and len(order) == tables[1].values.shape[1] else tables[1]
        finding = compare_tables(tables[0], reordered, tolerance)
    except NotATable:
        finding = compare_lines(partial(_as_lines, expected, None), partial(_as_lines, actual, order), tolerance, "row")
    if expected.header and actual.header and sorted(expected.header) != sorted(actual.header):
        finding.warnings.append(Note("the columns' names differ in case or spacing"))
    return finding


def column_names(header: Row) -> list[str]:
    return [" ".join(name.casefold().split()) for name in header]


def _listed(header: Row) -> str:
    return ", ".join(header[:12]) + (", ..." if len(header) > 12 else "")


def _as_lines(sheet: Sheet, order: list[int] | None) -> Iterator[str]:
    """Each row in one spelling, whatever the file's own."""
    for row in sheet.rows():
        cells = [row[at] for at in order] if order and len(row) == len(order) else row
        yield " | ".join(plain(cell, sheet.decimal) or cell.strip() for cell in cells)

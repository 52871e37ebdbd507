"""Compare all-numeric text tables as arrays."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from firstfault.comparison.arrays import compare_arrays
from firstfault.comparison.finding import Finding
from firstfault.comparison.number_types import is_integer, is_number
from firstfault.comparison.storage import Array, pieces, spooled
from firstfault.comparison.text.limits import joined, printed_limits
from firstfault.comparison.text.numerals import Printing, is_whole, plain
from firstfault.comparison.text.rows import Row
from firstfault.comparison.text.sheet import Sheet
from firstfault.comparison.tolerance import Tolerance
from firstfault.comparison.wrong_set import spread
from firstfault.model.comparison import Where
from firstfault.model.errors import InputError
from firstfault.model.label import Label

_BATCH = 1 << 15  # cells
_NUMERALS_KEPT = 1 << 13
_SAMPLED = 1 << 15


class NotATable(InputError):
    pass


@dataclass(frozen=True)
class TextTable:
    values: Array  # rows × columns
    header: Row | None
    numerals: Array  # the first rows, as they were spelled

    def taking(self, columns: list[int] | slice) -> "TextTable":
        header = None if self.header is None else list(np.array(self.header)[columns])
        return TextTable(self.values[:, columns], header, self.numerals[:, columns])


def read_table(sheet: Sheet) -> TextTable:
    width = len(sheet.columns)
    first = next(_batches(sheet), None)
    if first is None:
        raise NotATable(f"{sheet.text.name} holds no rows of numbers")
    numerals = _numerals(sheet, first[: max(_NUMERALS_KEPT // width, 1) * width], 0)
    whole = all(map(is_whole, numerals))
    try:
        values = _parsed(sheet, np.dtype(np.int64 if whole else np.float64))
    except _NotWhole:
        values = _parsed(sheet, np.dtype(np.float64))
    return TextTable(values.reshape(-1, width), sheet.header, np.array(numerals, object).reshape(-1, width))


class _NotWhole(Exception):
    pass


def _batches(sheet: Sheet) -> Iterator[list[str]]:
    rows, width, done = sheet.rows(), len(sheet.columns), 0
    while batch := list(islice(rows, max(_BATCH // width, 1))):
        for number, row in enumerate(batch, done + 1):
            if len(row) != width:
                raise NotATable(f"{sheet.text.name}: data row {number:,} has {len(row):,} cells, not {width:,}")
        done += len(batch)
        yield [cell for row in batch for cell in row]


def _numerals(sheet: Sheet, cells: list[str], before: int) -> list[str]:
    numerals = []
    for at, cell in enumerate(cells, before):
        numeral = plain(cell, sheet.decimal) if cell.strip() else "nan"  # as pandas writes NaN
        if numeral is None:
            row, column = divmod(at, len(sheet.columns))
            raise NotATable(
                f"{sheet.text.name}: data row {row + 1:,}, column {column + 1} is not a number: {cell[:40]!r}"
            )
        numerals.append(numeral)
    return numerals


def _parsed(sheet: Sheet, dtype: np.dtype[np.generic]) -> Array:
    def converted() -> Iterator[bytes]:
        done = 0
        for cells in _batches(sheet):
            try:
                values = np.array(cells if sheet.decimal == "." else _numerals(sheet, cells, done), dtype)
            except (ValueError, OverflowError):
                values = _converted(_numerals(sheet, cells, done), dtype)
            if dtype.kind == "f" and any(is_whole(cells[at].strip()) for at in np.flatnonzero(abs(values) >= 2**53)):
                raise NotATable(f"{sheet.text.name} has integers too large to hold exactly beside its other numbers")
            done += len(cells)
            yield values.tobytes()

    return spooled(converted()).view(dtype)


def _converted(numerals: list[str], dtype: np.dtype[np.generic]) -> Array:
    try:
        return np.array(numerals, dtype)
    except (ValueError, OverflowError) as error:
        raise _NotWhole from error


def compare_tables(expected: TextTable | Array, actual: TextTable | Array, tolerance: Tolerance) -> Finding:
    """At least one side is a table. A single row or column counts as a flat list."""
    finding = _compare_values(expected, actual, tolerance)
    # Named columns are separate quantities, so where the errors lie says nothing of a kernel's indices.
    named = any(
        isinstance(side, TextTable) and any(map(str.isalpha, "".join(side.header or []))) for side in (expected, actual)
    )
    if named and finding.comparison.where is not Where.ALL:
        finding.evidence = [note for note in finding.evidence if note.label != Label.USUAL_CAUSE]
    return finding


def _compare_values(expected: TextTable | Array, actual: TextTable | Array, tolerance: Tolerance) -> Finding:
    arrays = [side for side in (expected, actual) if not isinstance(side, TextTable)]
    tables = [side for side in (expected, actual) if isinstance(side, TextTable)]
    sides = [_shaped(side.values, arrays) if isinstance(side, TextTable) else side for side in (expected, actual)]
    numbers = all(is_number(side.dtype) for side in sides)
    if sides[0].shape != sides[1].shape or not numbers or all(is_integer(side.dtype) for side in sides):
        return compare_arrays(sides[0], sides[1], tolerance)

    width = min(table.values.shape[1] for table in tables)
    if len({table.values.shape for table in tables}) > 1:  # a row against a column
        expected, actual = (
            replace(table, values=table.values.reshape(-1, 1), numerals=table.numerals.reshape(-1, 1))
            for table in tables
        )
        tables = [expected, actual]
    rows = spread(sides[0].size // width, max(_SAMPLED // width, 1))
    samples = [side.reshape(-1, width)[rows] for side in sides]
    if arrays:
        whole = np.full(width, is_integer(arrays[0].dtype))
    else:
        whole = _whole_columns(tables[0]) & _whole_columns(tables[1])
    floats = np.flatnonzero(~whole)
    # Columns with names are separate quantities. Those without are parts of one matrix.
    groups = list(floats[:, None]) if any(table.header for table in tables) else ([floats] if floats.size else [])
    parts = []
    for group in groups:
        printed = [
            (
                sample[:, group].reshape(-1),
                Printing.of(side.numerals[:, group].flat) if isinstance(side, TextTable) else None,
            )
            for side, sample in zip((expected, actual), samples, strict=True)
        ]
        parts.append((group, printed_limits(printed[0], printed[1], tolerance)))
    return compare_arrays(sides[0], sides[1], joined(parts, width))


def is_listing_of(array: Array, shape: tuple[int, ...]) -> bool:
    """Return whether a table of this shape could list the array. Text has only two axes, so it folds any others."""
    if shape[0] * shape[1] != array.size or not array.size:
        return False
    return 1 in shape or shape[1] in (array.shape[-1], array.size // array.shape[0])


def _shaped(values: Array, arrays: list[Array]) -> Array:
    if arrays and is_listing_of(arrays[0], values.shape):
        return values.reshape(arrays[0].shape)
    return values.reshape(-1) if 1 in values.shape else values


def _whole_columns(table: TextTable) -> Array:
    whole = np.array([all(map(is_whole, column)) for column in table.numerals.T])
    if whole.any():
        for start, piece in pieces(table.values):
            whole[(start + np.flatnonzero(piece != np.round(piece))) % whole.size] = False
    return whole

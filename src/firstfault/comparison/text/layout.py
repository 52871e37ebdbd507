"""Find the title rows, the header and the index columns of a table."""

from collections import Counter
from dataclasses import dataclass

from firstfault.comparison.text.numerals import is_whole, plain
from firstfault.comparison.text.rows import Row, filled

_MOST_TITLE_ROWS = 30


@dataclass(frozen=True)
class Layout:
    start: int  # the first row of data
    header: range = range(0)  # its rows: pandas writes one for each level of the columns
    index: int = 0  # how many of the first columns label the rows


def find_layout(rows: list[Row], decimal: str) -> Layout:
    """Find the layout of some rows, none of which is empty."""
    return _with_unnamed_index(rows, decimal) or _with_named_index(rows, decimal) or _plain_layout(rows, decimal)


def usual_length(rows: list[Row]) -> int:
    return Counter(map(len, rows[::-1])).most_common(1)[0][0]


def counts_from(first: int, cells: list[str]) -> bool:
    return all(cell.strip().removesuffix(".0") == str(number) for number, cell in enumerate(cells, first))


def numbers_in(row: Row, decimal: str) -> list[str]:
    return [numeral for cell in row[:1000] if (numeral := plain(cell, decimal)) is not None]


def _has_fractions(row: Row, decimal: str) -> bool:
    return not all(map(is_whole, numbers_in(row, decimal)))


def _with_unnamed_index(rows: list[Row], decimal: str) -> Layout | None:
    """Recognise what pandas and R write: the header, which may be numbers, is blank above the index."""
    length = usual_length(rows)
    for top, row in enumerate(rows[:_MOST_TITLE_ROWS]):  # noqa: B007
        if len(row) == length and not row[0].strip() and filled(row[-2:]):
            break
        if len(row) == length and (filled(row) == length or numbers_in(row, decimal)):
            return None
    else:
        return None
    end = next((at for at in range(top, len(rows)) if rows[at][0].strip()), len(rows))
    labels = [row[0] for row in rows[end:]]
    if end - top > 8 or 2 * filled(labels) <= len(labels):
        return None
    index = next(at for at, cell in enumerate(row) if cell.strip())
    names = [cell for level in rows[top:end] for cell in level[index:]]
    # A table of numbers whose first value is missing looks much the same.
    only_numbers = len(numbers_in(names, decimal)) == filled(names[:1000])
    counted = counts_from(0, list(filter(str.strip, row))) or counts_from(0, labels) or not numbers_in(labels, decimal)
    whole_above_fractions = not _has_fractions(names, decimal) and _has_fractions(rows[end][index:], decimal)
    if only_numbers and not (counted or whole_above_fractions):
        return None
    end += end - top > 1 and _names_the_index(rows[end], index, decimal)
    return Layout(end, range(top, end), index)


def _with_named_index(rows: list[Row], decimal: str) -> Layout | None:
    """Recognise pandas' numbered columns after the name of an index of numbers, as in "step,0,1,2"."""
    name, *columns = rows[0]
    named = bool(name.strip()) and plain(name, decimal) is None and bool(columns) and counts_from(0, columns)
    numbered = len(rows) > 1 and all(len(row) == len(rows[0]) and numbers_in(row[:1], decimal) for row in rows[1:4])
    return Layout(1, range(1)) if named and numbered else None


def _names_the_index(row: Row, index: int, decimal: str) -> bool:
    """Under a header of several levels, pandas gives the index's names a row of their own."""
    return len(row) > index and not filled(row[index:]) and not numbers_in(row, decimal)


def _plain_layout(rows: list[Row], decimal: str) -> Layout:
    top = rows[:_MOST_TITLE_ROWS]
    numbers = [len(numbers_in(row, decimal)) for row in top]
    usual, width = Counter(reversed(numbers)).most_common(1)[0][0], _width(rows, numbers)
    names = [at for at, row in enumerate(top) if not numbers[at] and filled(row) + _gap(row) >= width]
    start = next((at for at, row in enumerate(top) if filled(row) >= width and numbers[at] >= max(usual, 1)), None)
    if start is None:
        start = names[0] + 1 if names else 0
    # The rows before the first full one are still data if they only have gaps.
    while 0 < start < len(rows) and len(above := rows[start - 1]) == len(rows[start]) and start - 1 not in names:
        under_header = bool(names) and names[0] < start
        if not under_header and (not numbers[start - 1] or filled(above) > numbers[start - 1] + width - usual):
            break
        start -= 1
    names = sorted((at for at in names if at < start), key=lambda at: rows[at][0].startswith("#"))
    if names:
        end = _end_of_levels(rows, names[0], decimal)
        return Layout(max(start, end), range(names[0], end))
    return Layout(start)


def _width(rows: list[Row], numbers: list[int]) -> int:
    """Count the columns in use, although most rows may have gaps."""
    length = usual_length(rows)
    alike = [row for row, count in zip(rows, numbers, strict=False) if count and len(row) == length]
    used = {at for row in alike[len(alike) // 4 :] for at, cell in enumerate(row) if cell.strip()}
    return max(len(used), Counter(map(filled, reversed(rows))).most_common(1)[0][0])


def _gap(row: Row) -> int:
    """Count the blanks between a level's name and its columns, which pandas leaves above an index of several."""
    if not row[0].strip():
        return 0
    gap = next((at for at, cell in enumerate(row[1:]) if cell.strip()), 0)
    return gap if filled(row) + gap == len(row) else 0


def _end_of_levels(rows: list[Row], top: int, decimal: str) -> int:
    """Find where a header ends. One whose names repeat goes on in the next row, as pandas writes its levels."""
    end = top + 1
    while end < len(rows) - 1 and len(set(filter(any, zip(*rows[top:end], strict=False)))) < filled(rows[top]):
        row = rows[end]
        if len(row) != len(rows[top]) or filled(row) != filled(rows[top]) or _has_fractions(row, decimal):
            break
        if len(numbers_in(row, decimal)) >= len(numbers_in(rows[-1], decimal)) and not _has_fractions(
            rows[end + 1], decimal
        ):
            break  # integers, like the data
        end += 1
    return end + (end - top > 1 and _names_the_index(rows[end], 1 + _gap(rows[top]), decimal))

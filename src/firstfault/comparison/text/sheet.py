"""Parse a text table: detect its separator and decimal mark, and which cells are data."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice, zip_longest

from firstfault.comparison.entries import Text
from firstfault.comparison.text.layout import find_layout, numbers_in, usual_length
from firstfault.comparison.text.numerals import plain
from firstfault.comparison.text.rows import BLANKS, Row, is_empty, may_be_row, split

_HEAD_LINES, _HEAD_CHARACTERS = 200, 1 << 18
# In order of preference. "1,5" is two cells before it is one number.
_DIALECTS = (
    *((separator, decimal) for separator in ";\t" for decimal in ".,"),
    *((",", "."), (",", ","), ("|", "."), ("|", ","), (BLANKS, "."), (BLANKS, ",")),
)


@dataclass(frozen=True)
class Sheet:
    text: Text
    separator: str
    decimal: str
    lead: list[Row]  # the rows above the data, the header included
    titles: list[Row]  # those of them that are not the header
    names: Row | None  # the header, with a name for every cell of a row
    sample: list[Row]  # the first rows of data, with all their cells
    columns: tuple[int, ...]  # those that hold data
    index: tuple[int, ...] = ()  # those that label the rows
    keeps_empty_rows: bool = False  # as rows of NaN, which is what pandas means by them
    footer: int | None = None  # how many rows, empty ones too, lie between the lead and a footer

    @property
    def header(self) -> Row | None:
        return None if self.names is None else [self.names[at] if at < len(self.names) else "" for at in self.columns]

    def with_index_as_data(self) -> "Sheet":
        return replace(self, columns=(*self.index, *self.columns), index=())

    def below_lead(self, comments: list[str] | None = None) -> Iterator[Row]:
        """Pass the lead, and return every row after it, with all its cells."""
        rows = split(self.text.lines(), self.separator, self.text.name, comments)
        for _ in self.lead:
            next((row for row in rows if not is_empty(row)), None)
        return rows

    def rows(self) -> Iterator[Row]:
        """Yield the data. A row of another width than the rest is passed on as it is."""
        width, known = self.columns[-1] + 1, {*self.index, *self.columns}
        dense, start = len(known) == width == self.columns[0] + len(self.columns), self.columns[0]
        for row in self._body():
            if dense and len(row) == width:
                yield row[start:] if start else row
            elif is_empty(row):
                yield [""] * len(self.columns)
            elif len(row) >= width and not any(row[at].strip() for at in range(len(row)) if at not in known):
                yield [row[at] for at in self.columns]
            else:
                yield row

    def labels(self) -> Iterator[Row]:
        """Yield the index of each row."""
        return ([row[at] for at in self.index if at < len(row)] for row in self._body())

    def _body(self) -> Iterator[Row]:
        rows = islice(self.below_lead(), self.footer)
        return rows if self.keeps_empty_rows else (row for row in rows if not is_empty(row))


def read_sheet(text: Text, width: int | None = None) -> Sheet | None:
    """Read text as a table, in the dialect that fits it best. `width`, the other side's, settles a tie."""
    head, length = [], 0
    for line in islice(filter(may_be_row, text.lines()), _HEAD_LINES):
        head.append(line)
        if (length := length + len(line)) > _HEAD_CHARACTERS:
            break
    sheets = []
    for separator, decimal in _DIALECTS:
        if (separator == BLANKS or any(separator in line for line in head)) and (
            decimal == "." or any("," in line for line in head)
        ):
            rows = [row for row in split(head, separator, text.name) if not is_empty(row)]
            sheets += [_sheet(text, separator, decimal, rows)] if rows else []
    # The wrong separator can make a neat table of a footer alone, and titles of all the data.
    digits = [sum(len(number) for row in sheet.sample for number in numbers_in(row, sheet.decimal)) for sheet in sheets]
    likely = [sheet for sheet, count in zip(sheets, digits, strict=True) if 2 * count >= max(digits)]
    return max(likely, key=lambda sheet: _fit(sheet, width), default=None)


def _sheet(text: Text, separator: str, decimal: str, rows: list[Row]) -> Sheet:
    layout = find_layout(rows, decimal)
    lead, data, levels = rows[: layout.start], rows[layout.start :], [rows[at] for at in layout.header]
    names = [" ".join(filter(None, map(str.strip, parts))) for parts in zip_longest(*levels, fillvalue="")] or None
    # A footer, or a row that is too long, adds no column.
    length = usual_length(data or rows)
    shaping = [row for row in data if len(row) <= length]
    used = {at for row in [*shaping, *levels] for at, cell in enumerate(row) if cell.strip()} or {0}
    columns = tuple(sorted(at for at in used if at >= layout.index))
    titles = [row for at, row in enumerate(lead) if at not in layout.header]
    return Sheet(text, separator, decimal, lead, titles, names, data, columns, tuple(range(layout.index)))


def _fit(sheet: Sheet, width: int | None) -> tuple[float | bool, ...]:
    """Better dialects leave rows of one width, full of numbers, under a header as wide."""
    data = sheet.sample
    cells = [cell for row in data for cell in row[:100] if cell.strip()]
    numeric = sum(plain(cell, sheet.decimal) is not None for cell in cells) / max(len(cells), 1)
    even = Counter(map(len, data)).most_common(1)[0][1] / len(data) if data else 0
    grouped = sum("," in cell for cell in cells) if sheet.decimal == "." and sheet.separator == ";" else 0
    several = len(sheet.columns) + len(sheet.index) > 1 or numeric == 1
    named = sheet.names is not None and len(sheet.names) > 1
    return several, round(even, 1), numeric, named, len(sheet.columns) == width, sheet.names is not None, -grouped

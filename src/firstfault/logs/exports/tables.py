"""Find the records in a CSV or TSV export."""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import islice

from firstfault.logs.exports import LINES_ABOVE_A_HEADER, STAMP
from firstfault.logs.exports.records import Record, meaning_of, record_of

_DELIMITERS = "\t,;|"
_SAMPLE = 200  # rows
_STAMPED = re.compile(rf'(?:"?(?P<time>{STAMP})"?[,;\t](?!\d{{3}}\b))+|\[?(?P<prefix>{STAMP})')
_QUOTED = re.compile(r'"([^"]*(?:""[^"]*)*)"\r?')


def table_records(text: str) -> list[Record] | None:
    """Return None unless one of the first lines is a header, with a column of messages below it."""
    limit = csv.field_size_limit(max(len(text), csv.field_size_limit()))
    try:
        for above in range(LINES_ABOVE_A_HEADER + 1):
            for delimiter in _DELIMITERS:
                rows = [cells for _, cells in islice(_rows(text, delimiter), above, above + _SAMPLE)]
                if rows and (columns := _columns(rows[0], rows[1:])):
                    return list(_records(text, delimiter, len(rows[0]), columns))
    finally:
        csv.field_size_limit(limit)
    return None


def _rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yield each row with its first line's number. A lone carriage return is a progress bar's, and ends no row."""
    lines = (line[0].rstrip("\r\n").replace("\r", "\v") + "\n" for line in re.finditer(r".*\n|.+", text))
    reader = csv.reader(lines, delimiter=delimiter)
    number = 1
    for cells in reader:
        yield number, cells
        number = reader.line_num + 1


def _columns(header: Sequence[str], rows: Sequence[Sequence[str]]) -> dict[int, str]:
    """Return what the columns mean, by position. Empty unless one holds messages."""
    filled = [row for row in rows if row]
    full = [row for row in filled if len(row) >= len(header)]
    if len(header) < 2 or any(len(name) > 120 for name in header) or 2 * len(full) <= len(filled):
        return {}
    names = (name.strip() for name in header)
    meanings = [meaning_of(name) or meaning_of(name.rpartition(".")[2]) for name in names]
    words = [sum(row[column].count(" ") for row in full) for column in range(len(header))]
    labels = {meaning: column for column, meaning in reversed(list(enumerate(meanings))) if meaning}
    labels.pop("text", None)
    texts = [column for column, meaning in enumerate(meanings) if meaning == "text" and words[column]]
    wordiest = max((column for column, meaning in enumerate(meanings) if not meaning), key=words.__getitem__, default=0)
    if "time" in labels and not meanings[wordiest] and words[wordiest] > sum(words[column] for column in texts):
        texts.append(wordiest)
    return {column: label for label, column in labels.items()} | dict.fromkeys(texts, "text") if texts else {}


def _records(text: str, delimiter: str, width: int, columns: dict[int, str]) -> Iterator[Record]:
    texts = sorted(column for column, meaning in columns.items() if meaning == "text")
    labels = {meaning: column for column, meaning in columns.items() if meaning != "text"}
    last = texts[-1]
    header_seen = False
    for number, cells in _rows(text, delimiter):
        if len(cells) < width:  # a title, a footer, or more of a message that was not quoted
            yield Record(delimiter.join(cells).replace("\v", "\r"), line=number)
        elif not header_seen:
            header_seen = any(meaning_of(cell.strip().rpartition(".")[2]) for cell in cells)
        else:
            surplus = slice(last, last + len(cells) - width + 1)  # delimiters in a message that was not quoted
            cells[surplus] = [delimiter.join(cells[surplus])]
            fields = {label: cells[column].strip() for label, column in labels.items() if cells[column]}
            if record := record_of(
                {**fields, "text": [_unescaped(cells[column]) for column in texts if cells[column]]}
            ):
                record.line, record.is_verbatim = number, any("\n" in cells[column] for column in texts)
                yield record


def _unescaped(cell: str) -> str:
    """Restore the line breaks that TSV writers spell as a backslash and an n, if indented lines show that one did."""
    return (cell.replace("\\n", "\n") if "\\n  " in cell and "\n" not in cell else cell).replace("\v", "\r")


def stamped_records(text: str) -> Iterator[Record]:
    """Read lines that start with their time, as a column or as a prefix."""
    for number, line in enumerate(text.removesuffix("\n").split("\n"), 1):
        if not (stamp := _STAMPED.match(line)):
            yield Record(line, line=number)
        elif stamp["prefix"]:
            yield Record(line, {"time": stamp["prefix"]}, line=number)
        else:
            quoted = _QUOTED.fullmatch(message := line[stamp.end() :])
            yield Record(quoted[1].replace('""', '"') if quoted else message, {"time": stamp["time"]}, line=number)

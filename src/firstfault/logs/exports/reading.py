"""Turn an export into the plain log that it was made from, oldest line first."""

import codecs
import io
import re
from array import array
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import IO, NamedTuple

from firstfault.logs.exports import Layout
from firstfault.logs.exports.documents import document_records
from firstfault.logs.exports.records import Record, marked, parse_json, parse_logfmt
from firstfault.logs.exports.tables import stamped_records, table_records
from firstfault.model.wording import rounded_size

LARGEST = 128 << 20
LARGEST_IN_ORDER = 16 << 20  # a longer file of records, a line each and oldest first, is searched as it is
_SAMPLE = 256 << 10
_LINES_TO_A_RECORD = 50
_NUMBER = re.compile(r"\d{1,19}(?:\.\d+)?")
_CLOCK = re.compile(r"(\d{4}[-/]\d\d[-/]\d\d)?.*?(\d\d?):(\d\d):(\d\d)(?:[.,](\d+))?\W*([AP]M)?")
_TRACEBACK, _FRAME = "Traceback (most recent call last):", '  File "'
# Collectors give these to every line of standard output and standard error, so they are not the program's opinion.
_STREAM_LEVELS = {"info", "information", "error", "default", "unknown"}

Moment = tuple[str, float]  # the date where it sorts, and seconds


class Export(NamedTuple):
    text: bytes
    file_lines: Sequence[int]  # for each line of the text


def read_export(stream: IO[bytes], layout: Layout, on_damage: Callable[[OSError], None]) -> Export | None:
    """Return None if the file is better searched as it is."""
    data = stream.read(_SAMPLE)
    is_all = len(data) < _SAMPLE
    sample = _decoded(data if is_all else data[: data.rfind(b"\n") + 1 or None])
    if layout is Layout.JSON and _has_a_record_a_line(sample):
        layout = Layout.LINES
    if not (records := _records(sample, layout, on_damage if is_all else lambda _error: None)):
        return None
    is_readable_as_it_is = layout in (Layout.LINES, Layout.STAMPED) and _in_order(records) == records
    if is_readable_as_it_is and layout is Layout.STAMPED and "\n".join(each.text for each in records) in sample:
        return None
    if not is_all:
        most = LARGEST_IN_ORDER if is_readable_as_it_is else LARGEST
        data += stream.read(most + 1 - len(data))
        if len(data) > most:
            if not is_readable_as_it_is:
                on_damage(OSError(f"it is past an export's limit of {rounded_size(most)}: export a shorter time"))
            return None
        text = _decoded(data)
        del data  # each copy of a large export is freed as soon as the next is made
        records = _records(text, layout, on_damage)
        del text
    records = _in_order(records or [])
    export = _as_text(records)
    return export if export.text else None


def _decoded(data: bytes) -> str:
    text = data.removeprefix(codecs.BOM_UTF8).replace(b"\0", b"").decode(errors="replace")
    return text if "\n" in text.rstrip() else text.replace("\r", "\n")  # as Excel for the Mac ends its rows


def _has_a_record_a_line(text: str) -> bool:
    first = text.lstrip().partition("\n")[0]
    is_one_object = first.startswith("{") and first.rstrip().endswith("}")
    return is_one_object and not document_records(first, lambda _error: None)


def _records(text: str, layout: Layout, on_damage: Callable[[OSError], None]) -> list[Record] | None:
    if layout is Layout.JSON:
        return document_records(text, on_damage)
    if layout is Layout.TABLE:
        return table_records(text)
    if layout is Layout.STAMPED:
        return list(stamped_records(text))
    lines = text.removesuffix("\n").split("\n")
    if not any(map(_parse_line, lines[:_LINES_TO_A_RECORD])):
        return None
    records = [_parse_line(line) or Record(line) for line in lines]
    for number, record in enumerate(records, 1):
        record.line = number
    return records


def _parse_line(line: str) -> Record | None:
    return parse_json(line) if line.startswith("{") else parse_logfmt(line)


def _in_order(records: list[Record]) -> list[Record]:
    """Return the records oldest first. A line with no time stays below the record that it continues."""
    has_times = any("time" in record.labels for record in records)
    starts = array("I", (n for n, record in enumerate(records) if not n or not has_times or "time" in record.labels))

    def moment(group: int) -> Moment | None:
        return _moment(records[starts[group]].labels.get("time", ""))

    groups: Sequence[int] = range(len(starts))
    # Lines of one instant may be in either order, and only a traceback shows which.
    upside_down = _traceback_votes([records[start].text for start in starts])
    forwards, backwards = _steps(map(moment, groups))
    if upside_down > 0 or (upside_down == 0 and backwards > 3 * forwards):
        groups = groups[::-1]
        forwards, backwards = backwards, forwards
    if 2 * backwards > forwards:  # more disorder than several writers' clocks account for
        groups = sorted(groups, key=lambda group: moment(group) or ("", 0))
    starts.append(len(records))
    return [record for group in groups for record in records[starts[group] : starts[group + 1]]]


def _steps(moments: Iterable[Moment | None]) -> tuple[int, int]:
    """Count how often time goes forwards from one record to the next, and how often backwards."""
    forwards = backwards = 0
    for earlier, later in pairwise(filter(None, moments)):
        forwards += earlier < later
        backwards += earlier > later
    return forwards, backwards


def _traceback_votes(texts: Sequence[str]) -> int:
    """Count the tracebacks whose first frame stands above their header, less those where it stands below."""
    headers = (index for index, text in enumerate(texts) if text.rstrip().endswith(_TRACEBACK))
    return sum(
        (index > 0 and _FRAME in texts[index - 1]) - (index + 1 < len(texts) and _FRAME in texts[index + 1])
        for index in headers
    )


def _moment(stamp: str) -> Moment | None:
    if _NUMBER.fullmatch(stamp):
        seconds = float(stamp)
        while seconds > 1e11:  # milliseconds, microseconds or nanoseconds
            seconds /= 1000
        return "", seconds
    if not (clock := _CLOCK.match(stamp[:64])):
        return None
    date, hour, minute, second, fraction, half = clock.groups()
    hours = int(hour) % 12 + (12 if half == "PM" else 0) if half else int(hour)
    return date or "", hours * 3600 + int(minute) * 60 + float(f"{second}.{fraction or 0}")


def _as_text(records: list[Record]) -> Export:
    """Empty the list as the text grows, so that both are never whole in memory."""
    text, file_lines = io.BytesIO(), array("I")
    records.reverse()
    while records:
        if not (record := records.pop()).text.strip():
            continue
        labels, lines = record.labels, record.text.rstrip("\r\n").split("\n")
        if _NUMBER.fullmatch(stamp := labels.get("time", "")) and (moment := _moment(stamp)):
            labels["time"] = f"{moment[1]:.6f}"
        if len(lines) == 1 and labels.get("level", "").lower() in _STREAM_LEVELS:
            del labels["level"]
        mark = marked(record)
        text.writelines(f"{mark}{line}\n".encode(errors="replace") for line in lines)
        file_lines.extend(
            range(record.line, record.line + len(lines)) if record.is_verbatim else [record.line] * len(lines)
        )
    return Export(text.getvalue(), file_lines)

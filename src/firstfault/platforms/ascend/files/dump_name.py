"""Parse a dump's file name into its operator, task and time."""

import csv
import re
from datetime import datetime, timezone
from pathlib import Path

from msgspec import Struct

from firstfault.text_files import open_text

_EXCEPTION = re.compile(r"exception_info\.(?P<stream>\d{1,10})\.(?P<task>\d{1,10})\.(?P<time>\d{15,17})")
_OPERATOR = re.compile(
    r"(?P<type>[^.]+)\.(?P<node>[^.]+)\.(?P<task>\d{1,10})(?:\.(?P<stream>\d{1,10}))?\.(?P<time>\d{13,17})(?:\.\d+){0,4}"
)
_CALENDAR_DIGITS = 17
RENAMED = "mapping.csv"  # lists the dumps whose names were too long for a file


class DumpName(Struct, frozen=True):
    type: str | None
    node: str | None  # with `_` for each `/` and `.`
    stream: int | None
    task: int
    time: float  # Unix seconds, by the device's clock

    @property
    def is_overflow_record(self) -> bool:
        return self.type == "Opdebug"

    def is_of(self, stream: int | None, task: int | None) -> bool:
        return self.task == task and (self.stream is None or stream is None or self.stream == stream)


def parse(name: str) -> DumpName | None:
    match = _EXCEPTION.fullmatch(name) or _OPERATOR.fullmatch(name)
    if not match:
        return None
    parts = match.groupdict()
    stream = int(parts["stream"]) if parts["stream"] else None
    return DumpName(parts.get("type"), parts.get("node"), stream, int(parts["task"]), _seconds(parts["time"]))


def original_names(folder: Path) -> dict[str, str]:
    """For each renamed dump in the folder, the name that it would have had."""
    if not (folder / RENAMED).is_file():
        return {}
    with open_text(folder / RENAMED, newline="") as file:
        try:
            return {row[0].strip(): row[1].strip() for row in csv.reader(file) if len(row) == 2}
        except csv.Error:
            return {}  # Some other program's file of that name.


def flattened(node: str) -> str:
    """A graph node's name as it stands in a dump's."""
    return re.sub(r"[./\\ ]", "_", node)


def _seconds(digits: str) -> float:
    if len(digits) == _CALENDAR_DIGITS:
        try:
            return datetime.strptime(digits, "%Y%m%d%H%M%S%f").replace(tzinfo=timezone.utc).timestamp()
        except ValueError:
            pass
    return int(digits) / 1e6

"""Logs as consoles and collectors export them: a record for each message, perhaps newest first.

`records` reads one record, `tables` and `documents` find them in CSV and JSON, and `reading` puts their messages in
order as plain text. This file only looks at a log's start, and is all that a plain log loads.
"""

import re
from enum import Enum

STAMP = r"1\d{9}(?:\d{3}){0,3}(?:\.\d+)?|\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z| ?[+-]\d\d:?\d\d| UTC)?"
LINES_ABOVE_A_HEADER = 5
_JSON = re.compile(rb'\s*(?:\[\s*["\[{]|\{\s*")')
_LOGFMT = re.compile(rb"[\w.@-]+=\S.* [\w.@-]+=")
_HEADER = re.compile(rb"(?!.*\d\d)(?=.*[,;\t|])(?i:.*(?:time|date|message|msg|log|text|line|content|body|_raw))")
_STAMPED = re.compile(rf'^["\[]?({STAMP})(?!\d)"?([,;\t])?'.encode(), re.MULTILINE)


class Layout(Enum):
    JSON = "JSON"
    LINES = "records"  # a line each: logfmt, or JSON below other lines
    TABLE = "CSV"
    STAMPED = "timestamped lines"  # a table with no header, or plain text newest first


def guess_layout(head: bytes) -> Layout | None:
    """Return the layout that a log's first bytes suggest. Its reader may still find that it is a plain log."""
    if _JSON.match(head):
        return Layout.JSON
    lines = head.split(b"\n", LINES_ABOVE_A_HEADER + 1)[:-1]
    for line in lines:
        if line.startswith(b'{"') or (b"=" in line[:24] and _LOGFMT.match(line)):
            return Layout.LINES
        if not line[:1].isdigit() and _HEADER.match(line):
            return Layout.TABLE
    if not (first := _STAMPED.match(head)):
        return None
    last = _STAMPED.match(head, head.rfind(b"\n", 0, head.rfind(b"\n")) + 1)
    return Layout.STAMPED if first[2] or not last or last[1] <= first[1] else None

"""Read structured log exports (CSV, JSON, logfmt), which have a record for each message and may be newest first.

`records` reads one record, `tables` and `documents` find them in CSV and JSON, and `reading` puts their messages in
order as plain text. This file only looks at a log's start, and is all that a plain log loads.
"""

import re
from enum import Enum

STAMP = r"1\d{9}(?:\d{3}){0,3}(?:\.\d+)?|\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z| ?[+-]\d\d:?\d\d| UTC)?"
LINES_ABOVE_A_HEADER = 5
_JSON = re.compile(rb'\s*(?:\[\s*["\[{]|\{\s*")')
_DELIMITER = re.compile(rb"[,;\t|]")
_LOGFMT = re.compile(rb"[\w.@-]+=")
_LOGFMT_MESSAGE = re.compile(rb"\b(?:msg|message|log|line|text|event|body)=")
_HEADER_CELL = re.compile(
    rb"(?i)(?:^|[,;\t|])[ \"]*[\w@.]{0,40}?(?:time|date|message|msg|log|text|line|content|body|_raw)\w*"
    rb'(?: ?[(\[][\w+:/ -]*[)\]])?[ "]*(?:[,;\t|]|\r?$)'
)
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
    if first := _STAMPED.match(head):
        return Layout.STAMPED if first[2] or _may_be_newest_first(head, first[1]) else None
    for line in head.split(b"\n" if b"\n" in head else b"\r", LINES_ABOVE_A_HEADER + 1)[: LINES_ABOVE_A_HEADER + 1]:
        if line[:1] in b"[0123456789" and len(line) > 2:  # most lines of a plain log
            continue
        if line.rstrip() in (b"[", b"{"):
            return Layout.JSON
        if line.startswith(b'{"') or (_LOGFMT.match(line) and _LOGFMT_MESSAGE.search(line)):
            return Layout.LINES
        if _DELIMITER.search(line) and _HEADER_CELL.search(line):
            return Layout.TABLE
    return None


def _may_be_newest_first(head: bytes, first: bytes) -> bool:
    last = _STAMPED.match(head, head.rfind(b"\n", 0, head.rfind(b"\n")) + 1)
    stamp = last[1] if last else _STAMPED.findall(head)[-1][0]
    return stamp < first or (stamp == first and b'  File "' in head)

"""Tell a report that firstfault wrote from any other file, by its content."""

import re
from pathlib import Path

import msgspec

from firstfault.model.cause import Outcome

_HEAD = 64 << 10  # bytes; a large file of the user's is told from these alone
_JSON_START = re.compile(rb'\{\s*(?:"job":.*)?"schema":\s*\d+,\s*"outcome":')
_HTML_END = re.compile(rb"<footer>firstfault [^<]*</footer>\s*</body>\s*</html>\s*\Z")
_CSV_START = "job,outcome,cause,code,rank,kernel,summary,log,line".encode("utf-8-sig")


class _AnyVerdict(msgspec.Struct):
    schema: int
    outcome: Outcome
    summary: str


def is_json_report(path: Path) -> bool:
    """Return whether the file holds a verdict, or a line for each job's, and nothing else."""
    try:
        return bool(
            _JSON_START.match(_head(path)) and msgspec.json.Decoder(_AnyVerdict).decode_lines(path.read_bytes())
        )
    except (msgspec.MsgspecError, UnicodeError):
        return False


def is_html_report(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - _HEAD))
        return _head(path).startswith(b"<!DOCTYPE html>") and bool(_HTML_END.search(file.read(_HEAD)))


def is_csv_report(path: Path) -> bool:
    return _head(path).startswith(_CSV_START)


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_HEAD)

"""Extract the message and labels of one JSON or logfmt record."""

import json
import re
from functools import lru_cache
from typing import Any

import msgspec

# A line of an export's text is MARK, its labels with SEPARATOR after each, its figures, MARK, a space, its message.
MARK, SEPARATOR = "\x1e", "\x1f"
LABELS = ("time", "level", "rank", "pid", "host")

_TEXT_KEY = re.compile(
    "(?i)log|line|msg|@?message|text(?:_?payload)?|event|body|data|output|std(?:out|err)|err(?:or)?(?:_?message)?"
    "|reason|exc(?:eption|_info|_text)?|(?:py_call)?stack(?:_?trace)?|traceback|extrainfo|fields|record|jsonpayload"
    "|content|_raw|_msg|@m|log_?(?:message|entry|line|text)|(?:short|full|rendered|syslog)_?message|resultdescription"
    "|stringvalue"
)
_ENVELOPES = ("_source", "attributes", "result", "properties")
_LABEL_KEYS = {
    "time": r"[@_]*(?:time|(?:realtime_|event_?|log_?)?time_?stamp(?:_?[mn]s)?|ts|t|asctime|date(?:_?time)?|dt"
    r"|time_?generated|timeunixnano|(?:event|log|message)_?time|created(?:_?at)?)(?: ?[(\[].*)?",
    "level": "(?:log[._]?)?level(?:name)?|lvl|severity",
    "rank": "(?:global_)?rank",
    "pid": "_?pid|process",
    "host": "_?host(?:name)?",
}
_LOGFMT_PAIR = r'([\w.@/-]+)=("[^"\\]*(?:\\.[^"\\]*)*"|[^\s"]*)(?: +|$)'
_LOGFMT_PAIRS = re.compile(_LOGFMT_PAIR)
_DEEPEST = 4
_decode_leniently = json.JSONDecoder(strict=False).decode


class Record(msgspec.Struct, gc=False):
    text: str
    labels: dict[str, str] = {}
    figures: str = ""  # its other numbers, as in "step=5 loss=2.1", which can show progress
    line: int = 0  # of the file
    is_verbatim: bool = False  # its line breaks are the file's own, and not escapes


@lru_cache(maxsize=1024)
def meaning_of(key: str) -> str | None:
    """Return "text", the name of a label, or None."""
    if _TEXT_KEY.fullmatch(key):
        return "text"
    return next((label for label, keys in _LABEL_KEYS.items() if re.fullmatch(keys, key, re.IGNORECASE)), None)


def record_of(fields: dict[str, Any], depth: int = 0) -> Record | None:
    """Return None if none of the fields holds a message."""
    texts: list[str] = []
    labels: dict[str, str] = {}
    figures = ""
    for key, value in fields.items():
        meaning = meaning_of(key)
        if meaning == "text" or (key in _ENVELOPES and isinstance(value, dict)):
            for inner in _inner_records(value, depth + 1):
                texts.append(inner.text)
                labels, figures = inner.labels | labels, figures + inner.figures
        elif meaning and isinstance(value, str | int | float):
            labels[meaning] = str(value)
        elif type(value) in (int, float):
            figures += f"{key}={value} "
    return Record("\n".join(dict.fromkeys(texts)), labels, figures) if texts else None


def _inner_records(value: Any, depth: int) -> list[Record]:
    if isinstance(value, str):  # a collector wraps a container's own JSON
        return [(depth < _DEEPEST and value.startswith('{"') and parse_json(value, depth)) or Record(value)]
    if depth < _DEEPEST and isinstance(value, list):
        return [record for item in value for record in _inner_records(item, depth + 1)]
    record = record_of(value, depth) if depth < _DEEPEST and isinstance(value, dict) else None
    return [record] if record else []


def parse_json(text: str, depth: int = 0) -> Record | None:
    """Read a JSON object, or a line of indented JSON, such as a notebook's."""
    bare = text.strip().removesuffix(",")
    if bare[:1] + bare[-1:] not in ("{}", '""'):
        return None
    try:
        value = _decode_leniently("{" + bare + "}" if re.match(r'"[\w@]+": ', bare) else bare)
    except (ValueError, RecursionError):
        return None
    return Record(value) if isinstance(value, str) else record_of(value, depth)


def parse_logfmt(text: str) -> Record | None:
    """Read a line that is all `key=value` pairs, one of them a message."""
    fields: dict[str, Any] = {}
    position, text = 0, text.strip()
    while pair := _LOGFMT_PAIRS.match(text, position):
        fields[pair[1]], position = _logfmt_value(pair[1], pair[2]), pair.end()
    return record_of(fields) if position == len(text) else None


def _logfmt_value(key: str, text: str) -> object:
    if not text.startswith('"') and (meaning_of(key) or not text[:1].isdigit()):
        return text
    try:
        return _decode_leniently(text.replace("\\x", "\\u00") if "\\\\x" not in text else text)  # Go's escapes
    except ValueError:
        return text.strip('"').replace("\\n", "\n").replace('\\"', '"')


def marked(record: Record) -> str:
    """Return what stands before each line of the record's text."""
    if not record.labels and not record.figures:
        return ""
    fields = SEPARATOR.join([*(record.labels.get(label, "") for label in LABELS), record.figures[:200]])
    return MARK + fields.replace("\n", " ").replace(MARK, " ") + MARK + " "


def unwrapped(line: str) -> tuple[str, dict[str, str]]:
    """Return a line's text and labels, whether it is plain, a line of an export's text, or a record."""
    if line.startswith(MARK) and MARK in line[1:]:
        fields, _, text = line[1:].partition(MARK)
        return text[1:], {label: value for label, value in zip(LABELS, fields.split(SEPARATOR), strict=False) if value}
    record = parse_json(line) or ("=" in line[:24] and '="' in line and parse_logfmt(line))
    return (record.text, record.labels) if record else (line, {})

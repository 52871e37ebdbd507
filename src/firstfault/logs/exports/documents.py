"""Find the records in a JSON export: an array of them, or an API's answer with them somewhere inside."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from firstfault.logs.exports import STAMP
from firstfault.logs.exports.records import Record, meaning_of, record_of
from firstfault.text_files import DamagedFile

_STRING = r'"[^"\\\n]*(?:\\.[^"\\\n]*)*"'
_STRING_OR_BRACKET = re.compile(_STRING + r"|[\[{]")
_KEY = re.compile(r'"([\w@]+)"\s*:\s*"')
_VALUE_START = re.compile(r'[\s,]*(\[\s*["\[{]|\{\s*")')
_OPENING_LINE = re.compile(r"^[\[{]\s*$", re.MULTILINE)
_STAMP = re.compile(STAMP)
_MOST_FAILURES = 64  # each costs a pass over the text
_decode_at = json.JSONDecoder(strict=False).raw_decode


def document_records(text: str, on_damage: Callable[[OSError], None]) -> list[Record] | None:
    """Return None if the JSON is something else, such as settings or results."""
    found: list[tuple[int, Record]] = []  # by position
    position, values, is_whole, has_records = 0, 0, True, False
    if not _VALUE_START.match(text) and (below := _OPENING_LINE.search(text)):  # a title, or a Markdown fence
        position = below.start()
        found.append((0, Record(text[:position], is_verbatim=True)))
    while opening := _VALUE_START.match(text, position):  # an API's pages follow one another
        start = opening.start(1)
        try:
            value, position = _decode_at(text, start)
        except (ValueError, RecursionError):
            value, position, is_whole = None, len(text), False
        if isinstance(value, list) and all(isinstance(item, str) for item in value):
            starts = (string.start() for string in re.compile(_STRING).finditer(text, start, position))
            inside = list(zip(starts, map(Record, value), strict=False))
        else:
            del value
            inside = list(_records_between(text, start, position))
        is_only_itself = len(inside) == 1 and text[start] == "{" and text.count("[", start, inside[0][0]) == 0
        has_records |= bool(inside) and (values > 0 or not is_only_itself)
        values += 1
        found += inside or [(start, Record(text[start:position], is_verbatim=True))]
    if not has_records:
        return None
    if not is_whole:
        on_damage(DamagedFile("its JSON is cut off or garbled"))
    if text[position:].strip():
        found.append((position, Record(text[position:], is_verbatim=True)))
    line, counted = 1, 0
    for position, record in found:
        record.line = line = line + text.count("\n", counted, position)
        counted = position
    return [record for _, record in found]


def _records_between(text: str, position: int, end: int) -> Iterator[tuple[int, Record]]:
    """Yield the outermost values that are records, each with its message's position. Broken ones are searched too."""
    failures = 0
    while failures < _MOST_FAILURES and (token := _STRING_OR_BRACKET.search(text, position, end)):
        position = token.end()
        if token[0] in "[{":
            try:
                value, after = _decode_at(text, token.start())
            except (ValueError, RecursionError):
                failures += 1
                continue
            if record := _as_record(value):
                keys = (key.start() for key in _KEY.finditer(text, position, after) if meaning_of(key[1]) == "text")
                yield next(keys, token.start()), record
                position = after


def _as_record(value: Any) -> Record | None:
    if isinstance(value, list):
        if len(value) in (2, 3) and isinstance(value[1], str) and _STAMP.fullmatch(str(value[0])):  # Loki's
            value = {"time": value[0], "text": value[1]}
        elif all(isinstance(item, dict) and item.keys() == {"field", "value"} for item in value):  # Logs Insights'
            value = {str(item["field"]): item["value"] for item in value}
        else:
            return None
    if any(map(_holds_records, value.values())) or not (record := record_of(value)):
        return None
    return record if "time" in record.labels or all(map(meaning_of, value)) else None


def _holds_records(value: Any) -> bool:
    """Return whether this is a list of records or has one, so that the object around it is only an envelope."""
    if isinstance(value, dict):
        return any(map(_holds_records, value.values()))
    return isinstance(value, list) and any(
        isinstance(item, dict | list) and (_as_record(item) is not None or _holds_records(item)) for item in value[:8]
    )

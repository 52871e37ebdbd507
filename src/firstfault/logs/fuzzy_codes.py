"""Match a vendor's error code in a non-standard spelling: any case, any word order, or only the number."""

import re
from collections.abc import Sequence

from firstfault.logs.signature import CodeTable, Row
from firstfault.model.cause import Cause

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
_UNIT = r" ?(?:[kmgt]i?b|bytes|m?s|times|errors|of|platforms?|devices?)\b"
_NUMBER = rf"(?P<number>-?\d{{1,10}}|0x[0-9a-f]{{1,8}})(?![\w%/]|[.,:-]\d|{_UNIT})"
_STATED = re.compile(
    r"(?i)(?:err(?:or|_t|or_t|code|or_?code)?|code|status|result|\brc|\bret|return(?:ed|s)?(?: value)?|failed(?: with)?"
    rf"|failure|->)(?: no\.| number| is| was)?[ :=(#\[']{{1,4}}{_NUMBER}"
)
_CLOSING = re.compile(rf"(?i)(?:[:!=] +\(?|[ (\[](?=-)| \(){_NUMBER}[)\].!]*$")
_NOT_A_STATUS = re.compile(
    r"(?i)(?:exit(?:ed)?(?: with)?|http|signal|errno|line|device|gpu|rank|id|count|size|index|norm)\W*$"
)


def _words(text: str) -> str:
    return f" {' '.join(_WORD.findall(text)).lower()} "


class LooseTable:
    def __init__(self, table: CodeTable) -> None:
        phrases = {phrase: row for row in reversed(table.rows) for phrase in _phrases(row, table.prefixes)}
        self._phrases = sorted(phrases.items(), key=lambda item: -len(item[0]))
        self._numbers = {
            int(key): row
            for row in reversed(table.rows)
            for key in (row.number, *filter(str.isdigit, row.aliases))
            if key is not None
        }

    def find(self, message: str, *, by_number: bool) -> Row | None:
        """Words come first, since vendors have renumbered their errors."""
        words = _words(message)
        named = next((row for phrase, row in self._phrases if phrase in words), None)
        return named or (self._by_number(message) if by_number else None)

    def _by_number(self, message: str) -> Row | None:
        for found in (*_STATED.finditer(message), *_CLOSING.finditer(message)):
            if _NOT_A_STATUS.search(message, max(found.start() - 12, 0), found.start()):
                continue
            text = found["number"].lower()
            number = int(text, 16 if text.startswith("0x") else 10)
            # A negative code may be printed unsigned, or without its sign. 1 and -1 are everybody's "it failed".
            spellings = (number, number - (1 << 32), -number if number >= 30 else number)
            if abs(number) > 1 and (row := next(filter(None, map(self._numbers.get, spellings)), None)):
                return row
        return None


def _phrases(row: Row, prefixes: Sequence[str]) -> list[str]:
    phrases = []
    for spelling in filter(None, (row.name, row.text, *row.aliases)):
        bare = min((spelling.removeprefix(prefix) for prefix in ("", *prefixes)), key=len)
        phrase = _words(bare)
        # "not found" and "not ready" are anybody's words.
        is_distinct = row.cause is not Cause.INVALID_API_USE or phrase.startswith(" invalid ")
        if len(phrase.split()) > 1 and is_distinct and not phrase.startswith(" not "):
            phrases.append(phrase)
    return phrases

"""Parse a log line into its messages, stripping colour codes, JSON wrapping and logger prefixes."""

import re
from collections.abc import Sequence
from functools import cached_property

import msgspec

from firstfault.logs.exports.records import unwrapped

_ESCAPES = re.compile(r"(?:\x1b|␛|\^\[|#033)\[[0-9;?]*[A-Za-z]|\x1b\][^\x07\x1b]{0,512}(?:\x07|\x1b\\)|[\x08\ufeff]")
_BREAKS = re.compile(r"[\r\n]+")
_LONGEST_MESSAGE = 4096
_MOST_PREFIXES = 12


class Line(msgspec.Struct, kw_only=True, gc=False):
    number: int
    text: str
    message: str  # the text after its prefixes, with its own indentation
    rank: int | None = None
    pid: int | None = None
    host: str | None = None
    level: str | None = None  # its first letter, as a capital
    time: str | None = None

    @property
    def is_quiet(self) -> bool:
        """Return whether its log level is warning or lower."""
        return self.level in ("T", "V", "D", "I", "N", "W")

    def same_writer(self, other: "Line") -> bool:
        return self.rank == other.rank and self.pid == other.pid


class LineReader:
    def __init__(self, prefixes: Sequence[str]) -> None:
        self._sources = prefixes

    @cached_property
    def _prefix(self) -> re.Pattern[str]:
        unique = (re.sub(r"\(\?P<(\w+)>", rf"(?P<\1_{index}>", source) for index, source in enumerate(self._sources))
        return re.compile("|".join(f"(?:{source})" for source in unique))

    def read(self, raw: bytes, number: int) -> list[Line]:
        """Several, where a progress bar's returns or a JSON record's escapes put several messages on one line."""
        text, labels = unwrapped(raw.decode(errors="replace"))
        parts = _BREAKS.split(without_colours(text))
        return [self._line(part[:_LONGEST_MESSAGE].rstrip(), number, dict(labels)) for part in parts if part.strip()]

    def _line(self, text: str, number: int, labels: dict[str, str]) -> Line:
        start, collected = 0, labels.get("time")  # one clock for all of an export's lines, whatever their own say
        for _ in range(_MOST_PREFIXES):
            prefix = self._prefix.match(text, start)
            if not prefix or prefix.end() == start:
                break
            start = prefix.end()
            if prefix.lastgroup:  # an inner prefix is the process's own, so it overrides a launcher's
                labels |= {name.partition("_")[0]: value for name, value in prefix.groupdict().items() if value}
        return Line(
            number=number,
            text=text,
            message=text[start:],
            rank=whole_number(labels.get("rank")),
            pid=whole_number(labels.get("pid")),
            host=labels.get("host"),
            level=labels.get("level", "")[:1].upper() or None,
            time=collected or labels.get("time"),
        )


def without_colours(text: str) -> str:
    return _ESCAPES.sub("", text)


def whole_number(text: str | None) -> int | None:
    return int(text) if text and text.isascii() and text.isdigit() and len(text) < 19 else None

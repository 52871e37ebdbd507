"""Replace the secrets in a report's data with `***`, before any text is laid out or shortened."""

import re
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar, cast

from msgspec import Struct
from msgspec.structs import asdict, replace

from firstfault.report.secret_patterns import LINE_BREAK, Suspicion, is_secret, looks_random, secret_spans, suspicion_of

MASK = "***"
_PIECE = 8  # characters of a secret by which it is known again
_WORD = re.compile(rf"[A-Za-z0-9]{{{_PIECE},}}")
# An excerpt from the middle of a line, whose first word has lost whatever named it.
_CUT_AT_THE_START = re.compile(r"(?:^|(?<=[\s'\"]))\.\.\.(?!/)([\w+/=-]{8,})")

Data = TypeVar("Data")


def without_secrets(data: Data) -> Data:
    """Return a copy of a verdict, or of any structs, lists and dicts, with the secrets in all its strings hidden.

    A secret that is recognised in one place is also hidden where it stands alone or cut short.
    """
    masker = _Masker()
    masked = _map_text(data, cache(masker.hide_recognised))
    return cast(Data, _map_text(masked, masker.hide_repeats) if masker.pieces else masked)


class _Masker:
    def __init__(self) -> None:
        self.pieces: set[str] = set()
        self._numbers: dict[str, int] = {}

    def hide_recognised(self, text: str, suspicion: Suspicion) -> str:
        if is_secret(text, suspicion):
            # Numbered, so that the trials of `--vary API_KEY=a,b` stay apart.
            self._remember(text)
            return _blanked(text, f"{MASK}{self._numbers.setdefault(text, len(self._numbers) + 1)}")
        cut = [found.span(1) for found in _CUT_AT_THE_START.finditer(text) if looks_random(found[1])]
        parts, position = [], 0
        for start, end in sorted(secret_spans(text) + cut):
            if start >= position:
                parts += [text[position:start], _blanked(text[start:end], MASK)]
            elif end > position:
                parts.append((LINE_BREAK + MASK) * text.count(LINE_BREAK, position, end))
            self._remember(text[start:end])
            position = max(position, end)
        return "".join(parts) + text[position:]

    def hide_repeats(self, text: str, _: Suspicion) -> str:
        return _WORD.sub(lambda word: MASK if word[0][:_PIECE] in self.pieces else word[0], text)

    def _remember(self, secret: str) -> None:
        """Only what looks random: to hide `postgres` everywhere would tell the reader that it is the password."""
        for word in filter(looks_random, _WORD.findall(secret)):
            self.pieces.update(word[at : at + _PIECE] for at in range(len(word) - _PIECE + 1))


def _blanked(secret: str, mask: str) -> str:
    return LINE_BREAK.join([mask] * (secret.count(LINE_BREAK) + 1))


def _map_text(data: Any, change: Callable[[str, Suspicion], str], suspicion: Suspicion = Suspicion.NONE) -> Any:
    """Apply `change` to every string. `suspicion` is that of the dictionary key under which `data` stands."""
    if type(data) is str:  # and not an enum
        return change(data, suspicion)
    if isinstance(data, Struct):
        fields = {name: _map_text(value, change, suspicion) for name, value in asdict(data).items() if value}
        return replace(data, **fields)
    if isinstance(data, dict):
        return {
            _map_text(key, change): _map_text(value, change, suspicion_of(key) if type(key) is str else suspicion)
            for key, value in data.items()
        }
    if isinstance(data, list) and data and not suspicion and all(type(line) is str for line in data):
        # As one text: a private key, or an option and its value, may span lines.
        lines = (line.replace(LINE_BREAK, "\\x1e") for line in data)
        return change(LINE_BREAK.join(lines), suspicion).split(LINE_BREAK)
    if isinstance(data, list | tuple):
        return type(data)(_map_text(item, change, suspicion) for item in data)
    return data

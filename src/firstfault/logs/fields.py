"""Extract a job's host, device, driver, version and user-defined fields from its logs."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache

from firstfault.logs.blocks import Block
from firstfault.logs.catalogue import Catalogue, regex

_LONGEST_VALUE = 80
_REACH = 300  # of a line, on each side of a match


class FieldReader:
    def __init__(self, catalogue: Catalogue, extra: Mapping[str, str]) -> None:
        self._catalogue = catalogue
        self._users = {field.name: field.match for field in catalogue.content.field if field.is_users} | dict(extra)

    @property
    def users_names(self) -> Sequence[str]:
        return list(self._users)

    def read(self, block: Block, found: dict[str, str]) -> None:
        """Add the fields that are still missing. The built-in ones are sought only at the start of a log."""
        data = block.data
        if block.offset == 0:
            for stop, index in sorted(self._catalogue.fields.find(data), key=lambda match: match[1]):
                field = self._catalogue.content.field[index]
                if field.name not in found and field.name not in self._users:
                    start = max(data.rfind(b"\n", 0, stop - 1) + 1, stop - _REACH)
                    line = data[start : stop + _REACH].partition(b"\n")[0]
                    if value := _in_line(field.match, line):
                        found[field.name] = value
        if not found.keys() >= self._users.keys():
            self.read_users(data.decode(errors="replace").replace("\r\n", "\n"), found)

    def read_users(self, text: str, found: dict[str, str]) -> None:
        for name, pattern in self._users.items():
            if name not in found and (value := _value(regex(pattern, re.MULTILINE).search(text))):
                found[name] = value


@lru_cache(maxsize=4096)
def _in_line(pattern: str, line: bytes) -> str | None:
    return _value(regex(pattern).search(line.decode(errors="replace")))


def _value(found: re.Match[str] | None) -> str | None:
    """The first group that matched, or with no group the whole match."""
    if not found:
        return None
    return next(filter(None, found.groups()), "" if found.groups() else found[0]).strip()[:_LONGEST_VALUE]

"""Read the recorder's table files, which native/recorder/base/table.h describes."""

import os
import re
import struct
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import msgspec

FORMAT_VERSION = 1
_HEADER = struct.Struct("<8sIIQQQ984s")
_MAGIC = b"fftable\0"
_FIELD = re.compile(r"\s*(\w+) (\w+)(?:\[(\d+)\])?\s*")
_CODES = {"char": "s", "uint8_t": "B", "uint32_t": "I", "int32_t": "i", "uint64_t": "Q", "int64_t": "q"}
_CODES |= {"double": "d", "text_id": "I"}

Row = TypeVar("Row", bound=msgspec.Struct)


class DamagedRecording(Exception):
    """A table that cannot be read. The message says why."""


def rows_added(path: Path) -> int | None:
    """From the header alone. None for a file that is no table."""
    with path.open("rb") as file:
        header = file.read(_HEADER.size)
    return _HEADER.unpack(header)[4] if len(header) == _HEADER.size and header.startswith(_MAGIC) else None


class RecorderTable:
    """One table. A missing file is an empty table: the recorder creates each on first use."""

    def __init__(self, path: Path) -> None:
        self.name = path.name
        self.added = self.dropped = 0
        self.data = b""
        try:
            content = path.read_bytes()
        except FileNotFoundError:
            return
        except OSError as error:
            raise DamagedRecording(f"its table '{self.name}' cannot be read: {error.strerror}") from error
        if len(content) < _HEADER.size or not content.startswith(_MAGIC):
            raise DamagedRecording(f"its table '{self.name}' was never written, as when the disk is full")
        _, version, self._row_size, capacity, self.added, self.dropped, self._layout = _HEADER.unpack_from(content)
        if version > FORMAT_VERSION:
            raise DamagedRecording(f"it has format {version} and this firstfault reads {FORMAT_VERSION}; upgrade it")
        if self.added and not (capacity and self._row_size):
            raise DamagedRecording(f"its table '{self.name}' has a garbled header")
        size = min(self.added, capacity) * self._row_size
        self.data = content[_HEADER.size : _HEADER.size + size]
        if len(self.data) < size:
            raise DamagedRecording(f"its table '{self.name}' is cut off")

    def rows(self, kind: type[Row], text: Callable[[int], str | None]) -> list[Row]:
        """Each row as `kind`, field by name. A field that an older recorder lacked keeps its default."""
        if not self.data:
            return []
        try:
            layout, fields = self._parse(text)
            wanted = [field for field in fields if field[0] in kind.__struct_fields__]
            return [kind(**{name: pick(values) for name, pick in wanted}) for values in layout.iter_unpack(self.data)]
        except (ValueError, TypeError, KeyError, struct.error) as error:
            raise DamagedRecording(f"its table '{self.name}' has a layout that cannot be read") from error

    def _parse(self, text: Callable[[int], str | None]) -> tuple[struct.Struct, list[tuple[str, Callable[..., Any]]]]:
        codes, fields, position = "", [], 0
        for kind, name, length in self._declarations():
            as_bytes = length is not None and kind in ("char", "uint8_t")
            codes += f"{length or ''}{'s' if as_bytes else _CODES[kind]}"
            count = None if as_bytes else length
            fields.append((name, _picker(kind, position, count, text)))
            position += count or 1
        return struct.Struct(f"{codes}{self._row_size - struct.calcsize(codes)}x"), fields

    def _declarations(self) -> Iterator[tuple[str, str, int | None]]:
        for declaration in self._layout.rstrip(b"\0").decode().split(";")[:-1]:
            if not (match := _FIELD.fullmatch(declaration)):
                raise ValueError(declaration)
            yield match[1], match[2], int(match[3]) if match[3] else None


def _picker(kind: str, at: int, count: int | None, text: Callable[[int], str | None]) -> Callable[..., Any]:
    if count is not None:
        return lambda values: values[at : at + count]
    if kind == "text_id":
        return lambda values: text(values[at])
    if kind == "char":
        return lambda values: os.fsdecode(values[at].partition(b"\0")[0])
    return lambda values: values[at]

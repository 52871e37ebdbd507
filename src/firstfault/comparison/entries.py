"""The types of entry that an opened result can hold."""

import io
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from firstfault.comparison.result_file import ResultFile
from firstfault.comparison.storage import Array
from firstfault.model.errors import InputError
from firstfault.text_files import open_text

_LONGEST_LINE = 16 << 20


@dataclass(frozen=True)
class Text:
    name: str
    source: ResultFile | bytes

    @property
    def suffix(self) -> str:
        return self.source.suffix if isinstance(self.source, ResultFile) else ""

    @property
    def is_spreadsheet(self) -> bool:
        return self.suffix in (".csv", ".tsv")

    def lines(self) -> Iterator[str]:
        """Each with a plain newline, whatever the file uses."""
        source = self.source.path if isinstance(self.source, ResultFile) else io.BytesIO(self.source)
        with open_text(source, errors="backslashreplace") as file:
            while line := file.readline(_LONGEST_LINE):
                if len(line) == _LONGEST_LINE:
                    raise InputError(f"{self.name} has a line of over 16 MiB", fix="save the numbers as .npy")
                yield line

    def is_blank(self) -> bool:
        return all(line.isspace() for line in self.lines())


@dataclass(frozen=True)
class Binary:
    """A raw binary file, with no header to give its dtype or shape."""

    file: ResultFile


Content: TypeAlias = Array | Text | Binary

# By name, each read only when its turn comes. A result that is a single thing has the one name "".
Entries: TypeAlias = dict[str, Callable[[], Content]]


class Annotated(Entries):
    """Entries, with the metadata of their file or folder."""

    def __init__(
        self, entries: Entries, metadata: Mapping[str, str] | None = None, skipped: Sequence[str] = ()
    ) -> None:
        super().__init__(entries)
        self.metadata = dict(metadata or {})  # such as attributes, by name
        self.skipped = list(skipped)  # parts that are never compared, in words


class Trace(Annotated):
    """A graph's nodes in the order they ran. Compilers fuse and insert nodes, so either side may lack some."""

    unreadable: tuple[str, ...] = ()  # why, for each dump whose entries are therefore unknown

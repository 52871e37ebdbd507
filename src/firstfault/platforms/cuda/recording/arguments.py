"""Extract the 8-byte words of a launch's arguments that could be pointers."""

import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple


class Word(NamedTuple):
    index: int  # type: ignore[assignment]  # of the argument
    offset: int  # within all the parameters
    name: str
    value: int


def words(layout: Sequence[tuple[int, int]], parameters: bytes) -> Iterator[Word]:
    """Yield every aligned word, since nothing else marks a pointer inside a structure."""
    for index, (start, size) in enumerate(layout):
        for offset in range(start + -start % 8, min(start + size, len(parameters)) - 7, 8):
            name = f"argument {index}" if size == 8 else f"the pointer at byte {offset - start} of argument {index}"
            yield Word(index, offset, name, struct.unpack_from("<Q", parameters, offset)[0])

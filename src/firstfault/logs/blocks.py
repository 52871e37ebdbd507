"""Read a stream in overlapping blocks, so that memory stays flat and each match keeps its context lines."""

from collections.abc import Iterator
from typing import IO

BLOCK = 1 << 20
BEFORE = 48 << 10
AFTER = 16 << 10
TAIL = 256 << 10  # the last block is at least this long, if the file is
_NO_BREAK_SPACE = "\N{NO-BREAK SPACE}".encode()  # what a paste from a browser has for spaces
_WORTH_NUMPY = 64 << 20  # from here on, its faster count repays its import


class Block:
    """`data[start:end]` is new; the rest of `data` repeats the blocks on either side."""

    def __init__(self, data: bytes, start: int, end: int, offset: int, first_line: int) -> None:
        self.data, self.start, self.end = data, start, end
        self.offset = offset  # of data[0] in the stream
        self.is_last = end == len(data)
        self._cursor, self._line = start, first_line

    def line_at(self, index: int) -> int:
        if index >= self._cursor:
            self._line += self._breaks(self._cursor, index)
        else:
            self._line -= self._breaks(index, self._cursor)
        self._cursor = index
        return self._line

    def _breaks(self, start: int, end: int) -> int:
        if self.offset < _WORTH_NUMPY or end - start < AFTER:
            return self.data.count(b"\n", start, end)
        import numpy as np

        return int(np.count_nonzero(np.frombuffer(self.data, np.uint8, end - start, start) == ord("\n")))


def blocks(stream: IO[bytes]) -> Iterator[Block]:
    chunks = _chunks(stream)
    before, current = b"", next(chunks, b"")
    offset, line = 0, 1
    while current:
        following = next(chunks, b"")
        while 0 < len(following) < TAIL and len(current) < 4 * BLOCK:
            current, following = current + following, next(chunks, b"")
        data = b"".join((before, current, following[:AFTER]))
        block = Block(data, len(before), len(before) + len(current), offset - len(before), line)
        yield block
        offset, line = offset + len(current), block.line_at(block.end)
        before, current = data[max(block.end - BEFORE, 0) : block.end], following


def _chunks(stream: IO[bytes]) -> Iterator[bytes]:
    while chunk := stream.read(BLOCK):
        # Zeros are a crash's padding, or UTF-16 that PowerShell appended to a plain file.
        text = chunk.replace(b"\0", b"") if b"\0" in chunk else chunk
        if _NO_BREAK_SPACE[:1] in text:  # one byte is far quicker to look for
            text = text.replace(_NO_BREAK_SPACE, b" ")
        if text:
            yield text

"""Save the program's output, bounded in size, with the arrival time of each line.

Output fills `output.log`, then numbered pieces. A piece that falls out of the tail is deleted, unless it is the first
to show some kind of trouble. At the end the remaining pieces are joined onto `output.log`.
"""

import bisect
import os
import re
import struct
import threading
import time
from collections.abc import Callable, Hashable
from contextlib import suppress
from pathlib import Path

from firstfault.storage.private import open_private

OUTPUT = "output.log"
PIECE_BYTES = 4 << 20
_TAIL_PIECES = 2
_MOST_MIDDLE_PIECES = 5
_LONGEST_HELD_LINE = 64 << 10
_LAST_BYTES, _LONGEST_LINE = 4096, 200
_COLOURS = re.compile(r"\x1b\[[0-9;]*m")
_NEVER_IN_TEXT = bytes.maketrans(b"\0\xfe\xff", b" ??")
_STAMP = struct.Struct("<qd")  # a line's number, and when it and those up to the next stamp arrived

TroubleFinder = Callable[[Path], set[Hashable]]


def output_files(folder: Path) -> list[Path]:
    """In order. There are several only if the watcher was killed before it could join them."""
    return [path for path in (folder / OUTPUT, *sorted(folder.glob("output.*.log"))) if path.exists()]


def last_line(folder: Path) -> list[str]:
    """Of the output, if it has one that is not blank."""
    with suppress(OSError, IndexError), output_files(folder)[-1].open("rb") as log:
        log.seek(max(log.seek(0, os.SEEK_END) - _LAST_BYTES, 0))
        lines = _COLOURS.sub("", log.read().decode(errors="replace")).strip().splitlines()
        return [lines[-1].strip()[:_LONGEST_LINE]]
    return []


class Arrivals:
    """When the lines of one output file arrived."""

    def __init__(self, log: Path) -> None:
        self._stamps = _read_stamps(log)

    def of(self, line: int) -> float | None:
        index = bisect.bisect_right(self._stamps, line, key=lambda stamp: stamp[0])
        return self._stamps[index - 1][1] if index else None


def write_timed_lines(log: Path, lines: list[tuple[float, bytes]], lines_before: int = 0) -> None:
    """Add to another log that `Arrivals` can read."""
    stamps = [(number, arrived) for number, (arrived, _) in enumerate(lines, lines_before + 1)]
    _Piece(log, 0).append(b"".join(text + b"\n" for _, text in lines), stamps)


def _stamps_file(log: Path) -> Path:
    return log.with_suffix(".times")


def _read_stamps(log: Path) -> list[tuple[int, float]]:
    try:
        data = _stamps_file(log).read_bytes()
    except OSError:
        return []
    return list(_STAMP.iter_unpack(data[: len(data) - len(data) % _STAMP.size]))


class _Piece:
    def __init__(self, path: Path, lines_before: int) -> None:
        self.path = path
        self.lines_before = lines_before  # in the whole output
        self.lines = 0
        self.size = 0

    def append(self, text: bytes, stamps: list[tuple[int, float]]) -> None:
        """The stamps count lines from the start of `text`."""
        packed = b"".join(_STAMP.pack(self.lines + line, arrived) for line, arrived in stamps)
        # Opened each time, so that a killed watcher loses nothing and a long run holds no descriptors.
        with open_private(self.path, "ab") as log:
            log.write(text)
        with open_private(_stamps_file(self.path), "ab") as times:
            times.write(packed)
        self.lines += text.count(b"\n")
        self.size += len(text) + len(packed)

    def delete(self) -> None:
        self.path.unlink(missing_ok=True)
        _stamps_file(self.path).unlink(missing_ok=True)


class Transcript:
    """Takes output from several threads. It never raises: `failure` says why it stopped keeping any."""

    def __init__(self, folder: Path, find_trouble: TroubleFinder) -> None:
        self.failure: str | None = None
        self.lines_left_out = 0
        self._find_trouble = find_trouble
        self._lock = threading.Lock()
        self._unfinished: dict[int, bytes] = {}
        self._head = _Piece(folder / OUTPUT, 0)
        self._middle: list[_Piece] = []
        self._tail: list[_Piece] = []
        self._pieces_made = 0
        self._trouble_seen: set[Hashable] = set()

    def add(self, stream: int, data: bytes) -> None:
        """Keep whole lines, so that two streams do not cut into each other's."""
        arrived = time.time()
        with self._lock:
            text = self._unfinished.get(stream, b"") + data
            end = text.rfind(b"\n") + 1
            if len(text) - end > _LONGEST_HELD_LINE:
                end = len(text)
            self._unfinished[stream] = text[end:]
            if end:
                self._attempt(lambda: self._keep(text[:end], arrived))

    def close(self) -> None:
        for stream in [stream for stream, text in self._unfinished.items() if text]:
            self.add(stream, b"\n")
        with self._lock:
            self._attempt(self._join)

    def _attempt(self, step: Callable[[], None]) -> None:
        if self.failure is None:
            try:
                step()
            except OSError as error:
                self.failure = error.strerror

    def _keep(self, text: bytes, arrived: float) -> None:
        piece = self._tail[-1] if self._tail else self._head
        if piece.size >= PIECE_BYTES:
            self._pieces_made += 1
            piece = _Piece(piece.path.with_name(f"output.{self._pieces_made:09}.log"), piece.lines_before + piece.lines)
            self._tail.append(piece)
        # Binary output must not make the whole log pass for a binary file, or for UTF-16.
        piece.append(text.translate(_NEVER_IN_TEXT), [(1, arrived)])
        if len(self._tail) > _TAIL_PIECES:
            self._retire(self._tail.pop(0))

    def _retire(self, piece: _Piece) -> None:
        if len(self._middle) < _MOST_MIDDLE_PIECES and self._shows_new_trouble(piece):
            self._middle.append(piece)
        else:
            self.lines_left_out += piece.lines
            piece.delete()

    def _shows_new_trouble(self, piece: _Piece) -> bool:
        with suppress(Exception):  # the verdict's own scan will report what is wrong with the scanner
            new = self._find_trouble(piece.path) - self._trouble_seen
            self._trouble_seen |= new
            return bool(new)
        return False

    def _join(self) -> None:
        lines_passed = self._head.lines
        for piece in self._middle + self._tail:
            if missing := piece.lines_before - lines_passed:
                self._head.append(f"[firstfault left out {missing:,} lines here]\n".encode(), [])
            self._head.append(piece.path.read_bytes(), _read_stamps(piece.path))
            lines_passed = piece.lines_before + piece.lines
            piece.delete()

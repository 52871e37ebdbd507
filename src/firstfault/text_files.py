"""Open users' files: decompress them, and decode them as their byte-order mark says."""

import io
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import lru_cache
from pathlib import Path
from typing import IO, TextIO, cast

import webencodings

_LARGEST_READ = 128 << 10


class DamagedFile(OSError):
    """A compressed file or an archive is cut off or corrupt. The message says how."""


def open_text(source: Path | IO[bytes], *, errors: str = "replace", newline: str | None = None) -> TextIO:
    """Open a file or a byte stream as UTF-16 if it has that byte-order mark, and otherwise as UTF-8.

    Closing the text closes the stream. For a file that may be compressed, pass `open_decompressed(path)`.
    """
    stream = source.open("rb") if isinstance(source, Path) else source
    buffered = stream if isinstance(stream, io.BufferedReader) else io.BufferedReader(cast(io.RawIOBase, stream))
    return io.TextIOWrapper(buffered, "utf-16" if is_utf16(buffered.peek(2)) else "utf-8-sig", errors, newline)


def is_utf16(head: bytes) -> bool:
    """Return whether a file's first bytes mark it as UTF-16, as Excel's "Unicode text" and PowerShell's `>` do."""
    return _is_utf16_mark(bytes(head[:2]))


@lru_cache(maxsize=256)  # asked several times for each of a batch's thousands of files
def _is_utf16_mark(start: bytes) -> bool:
    return webencodings.decode(start, webencodings.UTF8)[1] is not webencodings.UTF8


def open_decompressed(path: Path, on_damage: Callable[[DamagedFile], None] | None = None) -> io.BufferedReader:
    """Open a gzip, xz, zstd, bzip2 or plain file, whatever its name. The stream cannot seek.

    Reading past a cut or corrupt place raises `DamagedFile`. With `on_damage`, the stream calls that instead and ends
    there, so that every byte before the place can be read.
    """
    return io.BufferedReader(_Decompressed(path, on_damage))


class _Decompressed(io.RawIOBase):
    def __init__(self, path: Path, on_damage: Callable[[DamagedFile], None] | None) -> None:
        self._path, self._on_damage = path, on_damage
        self._files = ExitStack()
        self._stream = self._open()
        self._position = 0

    def _open(self) -> io.BufferedIOBase:
        from xopen import xopen

        file = self._files.enter_context(self._path.open("rb"))
        # Given a name, xopen trusts its suffix, and browsers decompress a download without renaming it.
        nameless = self._files.enter_context(open(file.fileno(), "rb", closefd=False))  # noqa: SIM115
        return cast(io.BufferedIOBase, self._files.enter_context(xopen(nameless, "rb", threads=0)))

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "memoryview") -> int:  # type: ignore[override]
        try:
            data = self._stream.read1(min(len(buffer), _LARGEST_READ))
        except Exception as error:  # each decompressor has its own classes, and xopen chooses which one runs
            damage = DamagedFile("it is cut off" if isinstance(error, EOFError) else f"it is corrupt: {error}")
            if self._on_damage is None:
                raise damage from error
            self._on_damage(damage)
            self._stream = io.BytesIO(self._up_to_the_damage())
            data = self._stream.read1(len(buffer))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def _up_to_the_damage(self) -> bytes:
        """Read the last stretch again a byte at a time: a decompressor drops the output of a read that fails."""
        saved = bytearray()
        with suppress(Exception):
            stream, skip = self._open(), self._position
            while skip and (skipped := stream.read1(min(skip, _LARGEST_READ))):
                skip -= len(skipped)
            while len(saved) < _LARGEST_READ and (byte := stream.read1(1)):
                saved += byte
        return bytes(saved)

    def close(self) -> None:
        self._files.close()
        super().close()

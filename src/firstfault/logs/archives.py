"""List the files of a tar or zip archive, as far as it can be read."""

import io
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple, cast

from firstfault.logs.source import ZIP_MAGIC, Head
from firstfault.text_files import DamagedFile, open_decompressed

CHUNK = 1 << 20
_LARGEST_READ = 16 << 20  # `tarfile` reads an extended header whole, whatever size it claims
_LONGEST_PADDING = 64 << 20
_CUT_OR_CORRUPT = "it is cut off or corrupt"
_ZIP_ENTRY = struct.Struct("<4s2xHH8xI4xHH")  # magic, flags, method, packed size, name's and extra field's lengths
_SIZES_FOLLOW = 8  # the flag of an entry that was written to a pipe
_LONGEST_DESCRIPTOR = 24


class Member(NamedTuple):
    name: str
    size: int  # as the archive declares it; 0 if it does not
    chunks: Iterator[bytes]  # raises DamagedFile after the last one that could be read


def members(path: Path, head: Head, passing: Callable[[int], None]) -> Iterator[Member]:
    """Yield the plain files in order, then raise `DamagedFile` if there may have been more.

    `passing` is told of bytes that have to be decompressed only to get past them, before that is done.
    """
    return _zip_members(path, passing) if head.data.startswith(ZIP_MAGIC) else _tar_members(path, head, passing)


class _ForwardReader:
    """Reads exact amounts, seeks forwards even in a decompressed stream, and shows how a tar archive ended."""

    def __init__(self, stream: IO[bytes], passing: Callable[[int], None]) -> None:
        self._stream, self._passing = stream, passing
        self._position = 0
        self._last_read = b""

    def tell(self) -> int:
        return self._position

    def read(self, size: int) -> bytes:
        if not 0 <= size <= _LARGEST_READ:
            raise DamagedFile(_CUT_OR_CORRUPT)
        self._last_read = self._stream.read(size)
        self._position += len(self._last_read)
        return self._last_read

    def seek(self, position: int) -> None:
        if position < self._position:
            raise DamagedFile(_CUT_OR_CORRUPT)
        if self._stream.seekable():
            self._position = self._stream.seek(position)
        elif position > self._position:
            self._passing(position - self._position)
            for _ in self.chunks(position - self._position):
                pass

    def chunks(self, size: int) -> Iterator[bytes]:
        while size > 0:
            if not (chunk := self.read(min(size, CHUNK))):
                raise DamagedFile(_CUT_OR_CORRUPT)
            size -= len(chunk)
            yield chunk

    def check_end(self) -> None:
        """`tarfile` takes a missing or garbled header for the end, which is really marked by zeros."""
        if self._last_read != bytes(tarfile.BLOCKSIZE) or self._stream.read(_LONGEST_PADDING).strip(b"\0"):
            raise DamagedFile(_CUT_OR_CORRUPT)


def _tar_members(path: Path, head: Head, passing: Callable[[int], None]) -> Iterator[Member]:
    damage: list[DamagedFile] = []
    with open_decompressed(path, damage.append) if head.compressed else path.open("rb") as file:
        stream = _ForwardReader(file, passing)
        try:
            with tarfile.open(fileobj=cast(IO[bytes], stream), mode="r:") as archive:
                for entry in archive:
                    if entry.issparse():
                        yield Member(entry.name, entry.size, _chunks(partial(archive.extractfile, entry)))
                    elif entry.isfile():  # not by `extractfile`, which drops the last read before a cut
                        yield Member(entry.name, entry.size, stream.chunks(entry.size))
                    else:
                        yield Member("", 0, iter(()))  # folders and links count towards the limit too
        except (tarfile.TarError, ValueError, RecursionError) as error:
            raise DamagedFile(_CUT_OR_CORRUPT) from error
        stream.check_end()
    if damage:
        raise damage[0]


def _chunks(open_member: Callable[[], IO[bytes] | None]) -> Iterator[bytes]:
    try:
        with cast(IO[bytes], open_member()) as content:
            yield from iter(partial(content.read, CHUNK), b"")
    except Exception as error:  # each of zip's compression methods has its own classes
        raise DamagedFile("it is encrypted" if "encrypted" in str(error) else f"it is corrupt: {error}") from error


def _zip_members(path: Path, passing: Callable[[int], None]) -> Iterator[Member]:
    with path.open("rb") as file:
        try:
            archive = zipfile.ZipFile(file)
        except (zipfile.BadZipFile, ValueError, NotImplementedError, OSError):
            # The index is at the end, so a cut loses it. Each entry also has a header of its own.
            file.seek(0)
            while member := _zip_entry(file):
                yield member
                for chunk in member.chunks:
                    passing(len(chunk))
                start = file.tell()
                file.seek(start + max(file.read(_LONGEST_DESCRIPTOR + len(ZIP_MAGIC)).find(ZIP_MAGIC), 0))
            raise DamagedFile(_CUT_OR_CORRUPT) from None
        for entry in archive.infolist():
            yield Member(entry.filename, entry.file_size, _zip_chunks(archive, entry, file))


def _zip_chunks(archive: zipfile.ZipFile, entry: zipfile.ZipInfo, file: IO[bytes]) -> Iterator[bytes]:
    done = 0
    try:
        for chunk in _chunks(partial(archive.open, entry)):
            done += len(chunk)
            yield chunk
    except DamagedFile:
        # `zipfile` drops the read that fails, which for a wrong checksum is a small file's only one.
        with suppress(OSError, ValueError):
            file.seek(entry.header_offset)
            for chunk in member.chunks if (member := _zip_entry(file)) else ():
                yield chunk[done:]
                done = max(done - len(chunk), 0)
        raise


def _zip_entry(file: IO[bytes]) -> Member | None:
    """Read the entry at the file's position without the index. None unless it is stored or deflated, and in clear."""
    if len(header := file.read(_ZIP_ENTRY.size)) < _ZIP_ENTRY.size:
        return None
    magic, flags, method, size, name_length, extra_length = _ZIP_ENTRY.unpack(header)
    if magic != ZIP_MAGIC or flags & 1 or method not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        return None
    name = file.read(name_length).decode(errors="replace")
    file.seek(extra_length, io.SEEK_CUR)
    if method == zipfile.ZIP_DEFLATED:
        return Member(name, 0, _inflated(file))
    if flags & _SIZES_FOLLOW and not size and not name.endswith("/"):
        return Member(name, 0, iter(partial(file.read, CHUNK), b""))  # nothing says where it ends
    return Member(name, 0, _ForwardReader(file, lambda _size: None).chunks(size))


def _inflated(file: IO[bytes]) -> Iterator[bytes]:
    """Inflate in small steps, since the output of one that fails is lost."""
    inflater = zlib.decompressobj(-zlib.MAX_WBITS)
    output = bytearray()
    with suppress(zlib.error):
        while not inflater.eof and (packed := file.read(64)):
            output += inflater.decompress(packed)
            if len(output) >= CHUNK:
                yield bytes(output)
                output.clear()
    yield bytes(output)
    if not inflater.eof:
        raise DamagedFile(_CUT_OR_CORRUPT)
    file.seek(-len(inflater.unused_data), io.SEEK_CUR)

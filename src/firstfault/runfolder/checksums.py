"""Checksums of a finished run's files, so that a copy that lost evidence cannot pass for a clean run."""

import os
import re
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path

# These bound the time that they add to the end of a run.
_MOST_FILES = 1000
_SUMMED_BYTES = 1 << 20
_OWNER = re.compile(r"/(\d+)[-.]")  # as in processes/PID-N and numerics/PID.json


def checksums_of(folder: Path, manifest: str) -> dict[str, tuple[int, int]]:
    """Return each file's size and the CRC-32 of its start, but not for the manifest or a running process's files."""
    checksums = {}
    for path in islice(_files(folder), _MOST_FILES):
        name = str(path.relative_to(folder))
        owner = _OWNER.search(name)
        if not name.startswith(manifest) and not (owner and Path("/proc", owner[1]).exists()):
            with suppress(OSError):
                size = path.stat().st_size
                checksums[name] = (size, _crc(path, size))
    return checksums


def damaged_files(folder: Path, checksums: Mapping[str, tuple[int, int]]) -> Iterator[str]:
    """Say what is wrong with each file that has changed. One may grow: a process that outlived the run can append."""
    for name, (size, crc) in checksums.items():
        path = folder / name
        try:
            if not path.is_file():
                yield f"{name} is missing"
            elif path.stat().st_size < size:
                yield f"{name} is cut off"
            elif _crc(path, size) != crc:
                yield f"{name} has changed"
        except OSError as error:
            yield f"{name} cannot be read: {error.strerror}"


def _files(folder: Path) -> Iterator[Path]:
    """Yield plain files, the outer ones first. A driver leaves pipes here."""
    for parent, _, names in os.walk(folder):
        paths = (Path(parent, name) for name in sorted(names) if not name.startswith("."))
        yield from (path for path in paths if path.is_file() and not path.is_symlink())


def _crc(path: Path, size: int) -> int:
    with path.open("rb") as file:
        return zlib.crc32(file.read(min(size, _SUMMED_BYTES)))

"""List the result files in a folder."""

import os
from collections.abc import Iterator
from pathlib import Path

from firstfault.comparison.result_file import without_compression

TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl", ".ndjson", ".sah")
BINARY_SUFFIXES = (".npy", ".npz", ".safetensors", ".pt", ".pth", ".h5", ".hdf5")
_SUFFIXES = (*TEXT_SUFFIXES, *BINARY_SUFFIXES, ".bin", ".raw", ".dat")


def files_under(folder: Path, skipped: list[Path]) -> Iterator[Path]:
    """Yield the files at any depth, through links too. Hidden and special ones are appended to `skipped` instead."""

    def refuse(error: OSError) -> None:
        raise error

    for parent, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        for path in (Path(parent, name) for name in sorted(folders)):
            if path.name.startswith(".") or _leads_back(path):
                folders.remove(path.name)
                skipped.append(path)
        for path in (Path(parent, name) for name in files):
            hidden = path.name.startswith("._") or (path.name.startswith(".") and bare_name(path) == path.name)
            if not hidden and (path.is_file() or not path.exists()):  # a broken link must be reported
                yield path
            else:
                skipped.append(path)


def _leads_back(folder: Path) -> bool:
    return folder.is_symlink() and any(above.resolve().is_relative_to(folder.resolve()) for above in folder.parents)


def bare_name(path: Path) -> str:
    """Return a file's name without the suffixes that only give its format."""
    path = without_compression(path)
    return path.stem if path.suffix.lower() in _SUFFIXES else path.name

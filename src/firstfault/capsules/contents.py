"""Read a capsule's buffers as arrays, before or after the launch, and export them as .npy files."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from firstfault.capsules.format import Capsule, CapturedBuffer
from firstfault.comparison.number_types import dtype_named, float_format
from firstfault.comparison.storage import Array
from firstfault.model.errors import InputError, as_input_error
from firstfault.storage.private import make_output_folder, open_private


def values_in(file: Path, dtype: str | None) -> Array:
    """Memory-map a buffer's file as an array, or as bytes if it has no dtype."""
    kind = dtype_named(dtype or "uint8")
    count = file.stat().st_size // kind.itemsize
    return np.memmap(file, kind, "r", shape=(count,)).view(np.ndarray) if count else np.empty(0, kind)


def set_types(capsule: Capsule, choices: Sequence[str]) -> None:
    """Each choice is BUFFER=TYPE, or a TYPE for every buffer that has none."""
    for choice in sorted(choices, key=lambda choice: "=" not in choice):
        name, _, dtype = choice.rpartition("=")
        dtype_named(dtype)
        chosen = [b for b in capsule.buffers if (_stem(b.name) == _stem(name) if name else b.dtype is None)]
        if name and not chosen:
            names = ", ".join(_stem(buffer.name) for buffer in capsule.buffers) or "none"
            raise InputError(f"the capsule has no buffer called {name}", fix=f"its buffers are: {names}")
        for buffer in chosen:
            buffer.dtype = dtype


def _stem(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_+-]", "", name)[:100] or "buffer"


def _stems(capsule: Capsule) -> Iterator[tuple[CapturedBuffer, str]]:
    stems = [_stem(buffer.name) for buffer in capsule.buffers]
    for index, (buffer, stem) in enumerate(zip(capsule.buffers, stems, strict=True)):
        yield buffer, stem if stems.count(stem) == 1 else f"{stem}-{index}"


def make_export_folder(folder: Path) -> None:
    with as_input_error(f"cannot make the folder {folder}"):
        if not make_output_folder(folder):
            raise InputError(f"{folder} is not empty", fix="give --export a new or empty folder")


def export(capsule: Capsule, source: Path, folder: Path, stage: str) -> None:
    """Write each buffer in `source`, the capsule or a run's results, as NAME.STAGE.npy."""
    for buffer, stem in _stems(capsule):
        if not (source / buffer.file).exists():  # a freed buffer has no result
            continue
        values = values_in(source / buffer.file, buffer.dtype)
        if values.dtype.isbuiltin == 2:  # .npy has no name for bfloat16 or the other types of ml-dtypes
            values = values.astype(np.float32 if float_format(values.dtype) else np.int8)
        with as_input_error(f"cannot write to {folder}"), open_private(folder / f"{stem}.{stage}.npy") as file:
            np.save(file, values)

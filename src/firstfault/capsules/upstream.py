"""Report the last writer of each input buffer, and any NaN, Inf or uninitialised bytes in it."""

import re
from collections.abc import Callable
from pathlib import Path

import numpy as np

from firstfault.capsules.contents import values_in
from firstfault.capsules.format import Capsule, CapturedBuffer
from firstfault.comparison.number_types import float_format
from firstfault.comparison.storage import Array
from firstfault.model.cause import Certainty
from firstfault.model.fault import Note
from firstfault.model.wording import counted, rounded_size

_MOST_SHOWN = 8
_CHUNK = 1 << 22
# What arithmetic makes, as float32. Other types' values seldom have these bits, but may.
_FLOAT32_NON_FINITE = np.array([0x7F800000, 0xFF800000, 0x7FC00000, 0xFFC00000, 0x7FFFFFFF], np.uint32)
_TESTS: dict[str, Callable[[Array], Array]] = {"NaN": np.isnan, "Inf": np.isinf}
_TESTS_WITHOUT_A_TYPE = {"NaN or Inf if it is float32": lambda words: np.isin(words, _FLOAT32_NON_FINITE)}


def trace_inputs(capsule: Capsule) -> list[Note]:
    """A line for each input, those that were already bad first."""
    inputs = [buffer for buffer in capsule.buffers if buffer.is_input is not False]
    flaws = {buffer.name: _flaws(buffer, capsule.file(buffer.file)) for buffer in inputs}
    untraced = [buffer.name for buffer in inputs if buffer.written_by is None and not flaws[buffer.name]]
    inputs = [buffer for buffer in inputs if buffer.name not in untraced]
    inputs.sort(key=lambda buffer: not flaws[buffer.name])
    lines = ["; ".join([f"{b.name} ({_shape(b)}): {_origin(b)}", *flaws[b.name]]) for b in inputs[:_MOST_SHOWN]]
    if len(inputs) > _MOST_SHOWN:
        lines.append(f"and {counted(len(inputs) - _MOST_SHOWN, 'other')}, which the capsule's manifest lists")
    if untraced:
        lines.append(
            f"no writer is known for {', '.join(untraced[:_MOST_SHOWN])}"
            + (" and others" if len(untraced) > _MOST_SHOWN else "")
        )
    is_certain = all(buffer.writer_is_certain for buffer in inputs)
    note = Note("as they were before the launch", "inputs", Certainty.OBSERVED if is_certain else Certainty.INFERRED)
    note.lines = lines
    return [note] if lines else []


def _shape(buffer: CapturedBuffer) -> str:
    return f"{rounded_size(buffer.size)} of {buffer.dtype}" if buffer.dtype else rounded_size(buffer.size)


def _origin(buffer: CapturedBuffer) -> str:
    if buffer.written_by is None:
        return "no writer is known"
    writer = re.sub(r"(?<=from )/\S*/", "", buffer.written_by)  # a file's name is enough on this line
    return f"last {'written by' if buffer.writer_is_certain else 'given to'} {writer}"


def _flaws(buffer: CapturedBuffer, file: Path) -> list[str]:
    unwritten = buffer.unwritten or []
    flaws = []
    if missing := sum(end - start for start, end in unwritten):
        where = (
            "all of it was" if missing >= buffer.size else f"{missing:,} bytes, from offset {unwritten[0][0]:,}, were"
        )
        flaws.append(f"{where} never written")
    values = values_in(file, buffer.dtype or "uint32")
    if buffer.dtype and not float_format(values.dtype):
        return flaws
    for what, test in _TESTS.items() if buffer.dtype else _TESTS_WITHOUT_A_TYPE.items():
        count, first = 0, 0
        for start in range(0, values.size, _CHUNK):
            with np.errstate(invalid="ignore"):
                places = _written(
                    np.flatnonzero(test(values[start : start + _CHUNK])) + start, values.itemsize, unwritten
                )
            first = first if count or not places.size else int(places[0])
            count += places.size
        if count:
            flaws.append(f"{count:,} {what}, the first at index {first:,}")
    return flaws


def _written(indices: Array, itemsize: int, unwritten: list[tuple[int, int]]) -> Array:
    """Leave out uninitialised bytes, which hold our poison NaN and not one of the program's."""
    edges = np.array(sorted(edge for span in unwritten for edge in span), np.int64)
    kept: Array = indices[np.searchsorted(edges, indices * itemsize, side="right") % 2 == 0]
    return kept

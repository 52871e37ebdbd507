"""Find the last writer of each captured buffer, and its uninitialised bytes."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from msgspec import Struct

from firstfault.capsules.format import CapturedBuffer
from firstfault.platforms.cuda.demangle import parameter_types, short_name
from firstfault.runfolder.recording import Recording

_POISON = 0xFFFFFFFF
_LIBRARY = re.compile("^_ZN2at|N3cub|cutlass|cublas|cudnn|xmma|nvjet")  # not worth a rerun to check
_MOST_RANGES = 4096
_DEVICE_ONLY = (None, "cuMemAlloc", "cuMemAllocPitch", "cuMemAllocAsync", "cuMemAllocFromPoolAsync")

Range = tuple[int, int]


class Touch(Struct):
    """A copy, a fill, or a launch that was given a pointer. See native/recorder/cuda/checks/capture/writers.c."""

    region: int
    order: int
    address: int
    size: int
    on_another_stream: bool  # than the captured launch
    launch: int
    kernel: int
    offset: int  # of the pointer, among the kernel's parameters
    call: int
    file: int
    line: int


def layout_of(recording: Recording, kernel: int) -> list[Range]:
    row = recording.kernels.get(kernel)
    pairs = (each.partition(":") for each in ((row and row.parameters) or "").split())
    return [(int(offset), int(size)) for offset, _, size in pairs]


def plain_type(symbol: str, layout: Sequence[Range], offset: int) -> str | None:
    """The declared type of the pointer at this offset, if it is a whole argument and the name has a signature."""
    types = parameter_types(symbol) or []
    declared = types[layout.index((offset, 8))] if len(types) == len(layout) and (offset, 8) in layout else ""
    return declared if declared.endswith("*") else None


def is_read_only(declared: str | None) -> bool:
    return declared is not None and declared.count("*") == 1 and " const*" in declared


class History:
    def __init__(self, recording: Recording, touches: Sequence[Touch]) -> None:
        self._recording = recording
        self._writes = sorted(
            (touch for touch in touches if touch.size or not is_read_only(self._type(touch))), key=lambda t: t.order
        )

    def _symbol(self, touch: Touch) -> str:
        kernel = self._recording.kernels.get(touch.kernel)
        return (kernel and kernel.name) or "a kernel"

    def _type(self, touch: Touch) -> str | None:
        return plain_type(self._symbol(touch), layout_of(self._recording, touch.kernel), touch.offset)

    def _in_words(self, touch: Touch) -> str:
        file = self._recording.text(touch.file)
        site = f" from {Path(file).name}:{touch.line}" if file else ""
        if touch.size:
            when = f"after launch {touch.launch:,}" if touch.launch else "before any launch"
            return f"{self._recording.text(touch.call)}{site}, {when}"
        return f"{short_name(self._symbol(touch))}{site}, launch {touch.launch:,}"

    def name_writer(self, buffer: CapturedBuffer) -> None:
        if not self._writes:
            return
        first, last = self._writes[0], self._writes[-1]
        buffer.written_by = self._in_words(last) + (", on another stream" if last.on_another_stream else "")
        if not last.size and not _LIBRARY.search(self._symbol(last)):
            buffer.writer = self._symbol(last), last.launch
        buffer.writer_may_overlap = last.on_another_stream
        buffer.writer_is_certain = bool(last.size) or (self._type(last) is not None and self._type(last) != "void*")
        if not buffer.writer_is_certain and first.launch != last.launch:
            buffer.written_by += f" (and before it, {self._in_words(first)})"

    def unwritten(
        self, buffer: CapturedBuffer, address: int, file: Path, *, call: str | None, poisoned: bool
    ) -> list[Range] | None:
        """None where it can't be known. The host writes pinned and managed memory with no call at all."""
        by_kernel = any(not touch.size for touch in self._writes)
        # A kernel may have stored the poison's bits itself, as the integer -1. No arithmetic makes that NaN.
        if by_kernel and not (poisoned and "float" in (buffer.dtype or "")):
            return None
        if not poisoned and (call not in _DEVICE_ONLY or not self._writes):
            return None
        copied = [(touch.address - address, touch.address - address + touch.size) for touch in self._writes]
        ranges = _poisoned_ranges(file) if poisoned else [(0, buffer.size)]
        for start, end in (span for span in copied if span[0] < span[1]) if len(ranges) <= _MOST_RANGES else ():
            ranges = [part for a, b in ranges for part in ((a, min(b, start)), (max(a, end), b)) if part[0] < part[1]]
        return ranges if len(ranges) <= _MOST_RANGES else None


def _poisoned_ranges(file: Path) -> list[Range]:
    if file.stat().st_size < 4:
        return []
    words = np.memmap(file, np.uint32, "r", shape=(file.stat().st_size // 4,))
    edges = np.flatnonzero(np.diff(words == _POISON, prepend=False, append=False))[: 2 * _MOST_RANGES + 2] * 4
    return list(zip(edges[::2].tolist(), edges[1::2].tolist(), strict=True))

"""Scan dumped values for Inf, NaN and numbers at the limit of their type."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from firstfault.model.wording import counted
from firstfault.platforms.ascend.files.dump import Dump, DumpedTensor, numpy_dtype

_CHUNK = 1 << 20  # values
_NEAR_LIMIT = 0.9
_LARGEST_BFLOAT16 = float.fromhex("0x1.fep127")
_UPPER_HALF_SET = 0xFFFFFFFF


class Summary(Struct, kw_only=True):
    bad: int = 0  # how many are Inf or NaN
    first: tuple[int, ...] = ()
    first_value: float = 0.0
    only_minus_infinity: bool = True  # as in a mask
    low: float | None = None  # of the finite values
    high: float | None = None
    limit: float | None = None  # the type's largest, for 16 bits and wider

    @property
    def peak(self) -> float:
        return max(abs(self.low or 0), abs(self.high or 0))

    @property
    def saturated(self) -> bool:
        """Older chips give the type's largest value where others give Inf."""
        return self.peak == self.limit

    def __str__(self) -> str:
        parts = []
        if self.bad:
            place = f"[{','.join(map(str, self.first))}]"
            parts.append(f"{counted(self.bad, 'Inf or NaN', 'Inf or NaN')}, the first {self.first_value} at {place}")
        if self.low is not None and self.high is not None:
            near = ", at or near the type's limit" if self.limit and self.peak >= _NEAR_LIMIT * self.limit else ""
            parts.append(f"from {self.low:.10g} to {self.high:.10g}{near}")
        return "; ".join(parts) or "empty"


def is_float(dtype: str | None) -> bool:
    return "float" in (dtype or "") and numpy_dtype(dtype) is not None


def summary(tensor: DumpedTensor) -> Summary | None:
    """None for a type that cannot be read. Padding is left out, since it may hold anything."""
    values = tensor.values()
    return None if values is None or values.dtype.kind == "c" else _summary(values, floats=is_float(tensor.dtype))


def working_type(dump: Dump) -> str | None:
    """On-chip data is dumped without a type. It is read as the operator's first floating-point one."""
    return next((tensor.dtype for tensor in dump.tensors if is_float(tensor.dtype)), None)


def on_chip(dump: Dump) -> Iterator[tuple[DumpedTensor, Summary]]:
    dtype = numpy_dtype(working_type(dump))
    if dtype is None:
        return
    for tensor in dump.having("buffer"):
        whole = len(tensor.span) // dtype.itemsize * dtype.itemsize
        yield tensor, _summary(tensor.raw()[:whole].view(dtype), floats=True)


def first_in_words(words: dict[int, int], dtype_name: str) -> tuple[int, float] | None:
    """The address and value of the first Inf or NaN among a black box's 64-bit words of UB."""
    dtype = numpy_dtype(dtype_name)
    # The scalar unit keeps its stack in UB, where masks and negative integers have the bits of a NaN.
    addresses = sorted(address for address, word in words.items() if word >> 32 != _UPPER_HALF_SET)
    if dtype is None or not addresses:
        return None
    found = _summary(np.array([words[address] for address in addresses], "<u8").view(dtype), floats=True)
    if not found.bad:
        return None
    word, byte = divmod(found.first[0] * dtype.itemsize, 8)
    return addresses[word] + byte, found.first_value


def _summary(values: NDArray[Any], *, floats: bool) -> Summary:
    found = Summary()
    if values.dtype.itemsize >= 2:
        found.limit = _largest(values.dtype, floats=floats)
    flat = values.reshape(-1)
    for start in range(0, flat.size, _CHUNK):
        chunk = flat[start : start + _CHUNK]
        with np.errstate(invalid="ignore"):
            chunk = chunk.astype(np.float32) if floats and chunk.dtype.itemsize < 4 else chunk
        if floats and not (finite := np.isfinite(chunk)).all():
            bad = np.flatnonzero(~finite)
            if not found.bad:
                found.first = tuple(map(int, np.unravel_index(start + bad[0], values.shape)))
                found.first_value = float(chunk[bad[0]])
            found.bad += len(bad)
            found.only_minus_infinity &= bool(np.isneginf(chunk[bad]).all())
            chunk = chunk[finite]
        if chunk.size:
            low, high = float(chunk.min()), float(chunk.max())
            found.low = low if found.low is None else min(found.low, low)
            found.high = high if found.high is None else max(found.high, high)
    return found


def _largest(dtype: np.dtype[Any], *, floats: bool) -> float:
    if dtype.name == "bfloat16":
        return _LARGEST_BFLOAT16
    return float(np.finfo(dtype).max if floats else np.iinfo(dtype).max)

"""Data dumps: a 64-bit length, a protobuf header of that length, then each tensor's bytes in order."""

import math
from mmap import ACCESS_READ, mmap
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from firstfault.model.errors import InputError
from firstfault.platforms.ascend.files.layouts import untiled
from firstfault.platforms.ascend.files.tensor import DTYPE_BITS, Tensor, dtype_named
from firstfault.platforms.ascend.files.wire import Message

_LAYOUTS = """
    NCHW NHWC ND NC1HWC0 FRACTAL_Z NC1C0HWPAD NHWC1C0 FSR_NCHW FRACTAL_DECONV C1HWNC0 FRACTAL_DECONV_TRANSPOSE
    FRACTAL_DECONV_SP_STRIDE_TRANS NC1HWC0_C04 FRACTAL_Z_C04 CHWN FRACTAL_DECONV_SP_STRIDE8_TRANS HWCN NC1KHKWHWC0
    BN_WEIGHT FILTER_HWCK HASHTABLE_LOOKUP_LOOKUPS HASHTABLE_LOOKUP_KEYS HASHTABLE_LOOKUP_VALUE HASHTABLE_LOOKUP_OUTPUT
    HASHTABLE_LOOKUP_HITS C1HWNCoC0 MD NDHWC FRACTAL_ZZ FRACTAL_NZ NCDHW DHWCN NDC1HWC0 FRACTAL_Z_3D CN NC DHWNC
    FRACTAL_Z_3D_TRANSPOSE FRACTAL_ZN_LSTM FRACTAL_Z_G RESERVED ALL NULL ND_RNN_BIAS FRACTAL_ZN_RNN YUV YUV_A NCL
    FRACTAL_Z_WINO C1HWC0
"""
_LAYOUT_NAMES = dict(enumerate(_LAYOUTS.split()))
_DTYPE_NAMES = dict(enumerate(DTYPE_BITS))
_NUMPY_NAMES = {"qint8": "int8", "qint16": "int16", "qint32": "int32", "quint8": "uint8", "quint16": "uint16"}
# An exception dump lists every argument as an input.
_INPUT_ROLES = {3: "output", 4: "workspace", 5: "log", 7: "tiling"}
_LENGTH_BYTES = 8
_LONGEST_HEADER = 16 << 20
_VERSION_FIELD = b"\x0a"
_MOST_AXES = 32


class _Fields(Struct, frozen=True):
    """The field numbers of one kind of tensor. Zero is a field that it lacks."""

    in_header: int
    data: int
    size: int
    shape: int = 0
    original_shape: int = 0
    address: int = 0


# In the order of their bytes in the file.
_KINDS = {
    "input": _Fields(4, data=4, size=5, shape=3, original_shape=6, address=8),
    "output": _Fields(3, data=5, size=6, shape=3, original_shape=7, address=9),
    "buffer": _Fields(5, data=2, size=3),
    "workspace": _Fields(8, data=2, size=3),
}


class DumpedTensor(Tensor, kw_only=True):
    path: Path
    span: range  # of its bytes in the file
    original_shape: tuple[int, ...] = ()
    original_layout: str | None = None
    original_name: str | None = None  # of the framework's operator, before fusion
    original_index: int = 0

    def raw(self) -> NDArray[np.uint8]:
        if not self.span:
            return np.empty(0, np.uint8)
        return np.memmap(self.path, np.uint8, "r", self.span.start, (len(self.span),))

    def stored(self) -> NDArray[Any] | None:
        """The values as the NPU laid them out. None if NumPy lacks the type, or the bytes are too few for the shape."""
        dtype = numpy_dtype(self.dtype)
        if dtype is None:
            return None
        fitting = len(self.span) // dtype.itemsize
        shape = self.shape if self.shape is not None and self.is_static else (fitting,)
        if math.prod(shape) > fitting or max(shape, default=0) >= 1 << 40:
            return None
        return self.raw()[: math.prod(shape) * dtype.itemsize].view(dtype).reshape(shape)

    def values(self) -> NDArray[Any] | None:
        """The values as the framework sees them."""
        stored = self.stored()
        return None if stored is None else untiled(stored, self.layout, self.original_shape, self.original_layout)


class Dump(Struct, kw_only=True):
    path: Path
    node: str | None
    message: str  # what the kernel printed
    tensors: list[DumpedTensor]

    def having(self, *roles: str) -> list[DumpedTensor]:
        return [tensor for tensor in self.tensors if tensor.role in roles]


def numpy_dtype(name: str | None) -> np.dtype[Any] | None:
    if not name or DTYPE_BITS.get(name, 0) < 8:
        return None
    name = _NUMPY_NAMES.get(name, name)
    kind = np.sctypeDict.get(name)
    if kind is None:
        import ml_dtypes  # takes half a second

        kind = getattr(ml_dtypes, name, None)
    return None if kind is None else np.dtype(kind)


def read(path: Path) -> Dump:
    """Read the header, and check that the file holds what it promises. The tensors stay on disk."""
    size = path.stat().st_size
    if size <= _LENGTH_BYTES:
        raise _damaged(path, f"is cut off: it ends after {size} of the {_LENGTH_BYTES} bytes that begin a dump")
    with path.open("rb") as file, mmap(file.fileno(), 0, access=ACCESS_READ) as data:
        length = int.from_bytes(data[:_LENGTH_BYTES], "little")
        if length <= _LONGEST_HEADER:
            span = range(_LENGTH_BYTES, _LENGTH_BYTES + length)
        elif data[:1] == _VERSION_FIELD:
            span = range(size)  # The oldest dumps are one message, with the data inside.
        else:
            raise _damaged(path, "is not an Ascend dump: it does not begin with a header's length")
        if span.stop > size:
            raise _damaged(path, f"is cut off: its header needs {span.stop:,} bytes, and it has {size:,}")
        try:
            header = Message(data, span)
            tensors = _tensors(path, header, span.stop)
            dump = Dump(path=path, node=header.text(6) or None, message=header.text(9), tensors=tensors)
        except ValueError as error:
            raise _damaged(path, f"has a damaged header: {error}") from None
    if (end := max((tensor.span.stop for tensor in tensors), default=0)) > size:
        raise _damaged(path, f"is cut off: its tensors need {end:,} bytes, and it has {size:,}")
    return dump


def _damaged(path: Path, problem: str) -> InputError:
    return InputError(f"{path} {problem}", fix="Copy the dump again, and check that its disk was not full.")


def _tensors(path: Path, header: Message, position: int) -> list[DumpedTensor]:
    tensors: list[DumpedTensor] = []
    counts: dict[str, int] = {}
    for kind, fields in _KINDS.items():
        for entry in header.messages(fields.in_header):
            if inline := entry.spans(fields.data):
                span = inline[0]
            else:
                span = range(position, position + min(entry.number(fields.size), 1 << 62))
                position = span.stop
            role = _INPUT_ROLES.get(entry.number(11), kind) if kind == "input" else kind
            counts[role] = counts.get(role, 0) + 1
            tensor = DumpedTensor(role=role, index=counts[role] - 1, path=path, span=span, size=len(span))
            if fields.shape:
                _describe(tensor, entry, fields)
            for origin in entry.messages(4) if kind == "output" else ():
                tensor.original_name, tensor.original_index = origin.text(1) or None, origin.number(2)
                tensor.original_layout = _LAYOUT_NAMES.get(origin.number(4))
            tensors.append(tensor)
    return tensors


def _describe(tensor: DumpedTensor, entry: Message, fields: _Fields) -> None:
    tensor.address = entry.number(fields.address) or None
    tensor.dtype = dtype_named(_DTYPE_NAMES.get(entry.number(1), ""))
    if tensor.dtype is None:
        return
    tensor.layout = _LAYOUT_NAMES.get(entry.number(2) & 0xFF)  # the higher bits hold a sub-format
    tensor.original_shape = _shape(entry, fields.original_shape)
    shape = _shape(entry, fields.shape)
    # No axes means a scalar only if the bytes agree; otherwise the shape was not recorded.
    tensor.shape = shape if shape or len(tensor.span) * 8 == DTYPE_BITS[tensor.dtype] else None


def _shape(entry: Message, field: int) -> tuple[int, ...]:
    sizes = tuple(size - (size >> 63 << 64) for shape in entry.messages(field) for size in shape.numbers(1))
    if len(sizes) > _MOST_AXES:
        raise ValueError(f"a tensor of {len(sizes):,} axes")
    return sizes

"""Read safetensors files. The safetensors library would copy each tensor, and lacks bfloat16."""

import math
from functools import partial

import msgspec
import numpy as np

from firstfault.comparison.entries import Annotated, Entries
from firstfault.comparison.number_types import dtype_named, unpacked_float4
from firstfault.comparison.result_file import ResultFile
from firstfault.comparison.storage import Array, map_file, view
from firstfault.model.errors import InputError, as_input_error

_LONGEST_HEADER = 100_000_000  # the format's own limit
_TYPES = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    "F8_E8M0": "float8_e8m0fnu",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"{kind}{bits}": f"{name}{bits}" for kind, name in (("I", "int"), ("U", "uint")) for bits in (8, 16, 32, 64)},
}

_PACKED_BITS = {"F4": 4, "F6_E2M3": 6, "F6_E3M2": 6}


class _Tensor(msgspec.Struct):
    dtype: str
    shape: list[int]
    data_offsets: tuple[int, int]


def is_safetensors(start: bytes) -> bool:
    return start[8:10] == b'{"' and int.from_bytes(start[:8], "little") <= _LONGEST_HEADER


def read_safetensors(path: ResultFile) -> Entries:
    data = map_file(path)
    end = 8 + int.from_bytes(data[:8].tobytes(), "little")
    if end > min(data.size, _LONGEST_HEADER):
        raise InputError(f"{path} claims a header of {end - 8:,} bytes, but the file holds only {data.size:,}")
    with as_input_error(f"{path} has a damaged safetensors header", msgspec.DecodeError, UnicodeDecodeError):
        header = msgspec.json.decode(data[8:end].tobytes(), type=dict[str, msgspec.Raw])
        metadata = msgspec.json.decode(header.pop("__metadata__", b"{}"), type=dict[str, object] | None) or {}
        tensors = {name: msgspec.json.decode(text, type=_Tensor) for name, text in header.items()}
    entries: Entries = {name: partial(_array, data[end:], one, f"{path}: {name}") for name, one in tensors.items()}
    metadata.pop("format", None)  # only says which framework wrote the file
    return Annotated(entries, {f"the metadata {name}": str(value) for name, value in metadata.items()})


def _array(data: Array, tensor: _Tensor, what: str) -> Array:
    if tensor.dtype in _PACKED_BITS:
        return _packed(data, tensor, what)
    if tensor.dtype not in _TYPES:
        raise InputError(f"{what} has the type {tensor.dtype}, which cannot be read")
    start, stop = tensor.data_offsets
    array = view(data[max(start, 0) : stop], dtype_named("<" + _TYPES[tensor.dtype]), tensor.shape, what)
    if array.nbytes != stop - start:
        raise InputError(f"{what} claims {stop - start:,} bytes, but its shape and type take {array.nbytes:,}")
    return array


def _packed(data: Array, tensor: _Tensor, what: str) -> Array:
    """Unpack FP4. FP6 is left as bytes, since the format does not say in which order its bits lie."""
    size, spare = divmod(math.prod(tensor.shape) * _PACKED_BITS[tensor.dtype], 8)
    if spare or min(tensor.shape) < 0:
        raise InputError(f"{what} has a shape that is impossible for {tensor.dtype}, {tensor.shape}")
    packed = _array(data, _Tensor("U8", [size], tensor.data_offsets), what)
    return np.reshape(unpacked_float4(packed), tensor.shape) if tensor.dtype == "F4" else packed

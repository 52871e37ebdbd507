"""Convert arrays, tensors, and lists and dicts of them to entries, without importing any framework."""

from collections.abc import Iterator, Mapping
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from firstfault.comparison.entries import Entries
from firstfault.comparison.number_types import dtype_named, unpacked_float4
from firstfault.comparison.storage import Array
from firstfault.model.errors import InputError

TORCH_FLOAT4 = "float4_e2m1fn_x2"  # two values in each byte
_DEEPEST = 64
_MOST_ENTRIES = 200_000
_PLAIN = (bool, int, float, complex, str, bytes, np.generic)


def entries_of(value: Any, what: str) -> Entries:
    leaves = list(islice(_leaves(value, (), what), _MOST_ENTRIES + 1))
    if len(leaves) > _MOST_ENTRIES:
        raise InputError(f"{what} has over {_MOST_ENTRIES:,} entries")
    entries: Entries = {name: partial(as_array, leaf, f"{what} {name}".strip()) for name, leaf in leaves}
    if len(entries) < len(leaves):
        raise InputError(f"{what} has entries whose names collide once their levels are joined by dots")
    return entries


def _leaves(value: Any, path: tuple[str, ...], what: str) -> Iterator[tuple[str, Any]]:
    if len(path) > _DEEPEST:
        raise InputError(f"{what} is nested over {_DEEPEST} deep, or holds itself")
    if isinstance(value, list | tuple) and not _is_rectangular(value, len(path)):
        value = dict(enumerate(value))
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _leaves(item, (*path, str(key)), what)
    else:
        yield ".".join(path), value


def _is_rectangular(items: list[Any] | tuple[Any, ...], depth: int) -> bool:
    """Whether it is an array written as lists, and not a collection of separate results."""
    if all(isinstance(item, _PLAIN) for item in items):
        return len({isinstance(item, str | bytes) for item in items}) <= 1
    rows = all(isinstance(item, list | tuple) and len(item) == len(items[0]) for item in items)
    return rows and depth < _DEEPEST and all(_is_rectangular(item, depth + 1) for item in items)


def as_array(value: Any, what: str) -> Array:
    if hasattr(value, "detach") and hasattr(value, "numpy"):
        return _from_tensor(value)
    if hasattr(value, "get") and not hasattr(value, "keys"):  # CuPy and PyOpenCL copy to the host only when asked
        value = value.get()
    elif hasattr(value, "copy_to_host"):
        value = value.copy_to_host()
    elif isinstance(value, np.ndarray) and np.any(mask := getattr(value, "mask", False)):  # numpy.ma's
        value = np.where(mask, np.nan, value) if value.dtype.kind in "fc" else np.where(mask, "--", value.astype(str))
    array: Array = np.asarray("None" if value is None else value)
    if array.dtype.hasobject or array.dtype.kind == "T":
        if not all(isinstance(item, int | str) for item in array.flat):
            raise InputError(f"{what} is a {type(value).__name__} of Python objects, not an array of numbers or text")
        return np.array([str(item) for item in array.flat]).reshape(array.shape)
    return array


def _from_tensor(tensor: Any) -> Array:
    tensor = tensor.detach().cpu()
    if getattr(tensor, "is_quantized", False):
        tensor = tensor.dequantize()
    tensor = tensor.to_dense().resolve_conj().resolve_neg()
    name = str(tensor.dtype).rpartition(".")[2]
    if name == TORCH_FLOAT4:
        return unpacked_float4(tensor.view(tensor.new_empty(0, dtype=bool).byte().dtype).numpy())
    if name == "complex32":
        tensor = tensor.cfloat()
    elif name == "bfloat16" or name.startswith("float8"):  # NumPy has no such type of its own: pass the bits
        empty = tensor.new_empty(0)
        bits = tensor.view((empty.short() if name == "bfloat16" else empty.byte()).dtype)
        return np.asarray(bits.numpy()).view(dtype_named(name))
    return np.asarray(tensor.numpy())

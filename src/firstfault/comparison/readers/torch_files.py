"""Read torch.save files, zip or legacy, without PyTorch and without executing the pickle."""

import io
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from firstfault.comparison import safe_pickle
from firstfault.comparison.entries import Annotated, Entries
from firstfault.comparison.number_types import DType, dtype_named, unpacked_float4
from firstfault.comparison.readers.archive import Archive
from firstfault.comparison.readers.objects import TORCH_FLOAT4, entries_of
from firstfault.comparison.result_file import ResultFile
from firstfault.comparison.safe_pickle import Inert
from firstfault.comparison.storage import Array, map_file, view
from firstfault.model.errors import InputError

LEGACY_MAGIC = bytes.fromhex("8a0a6cfc9c46f9206aa85019")  # the first pickle's one number
_SAVE_ONCE = "save one object to each file"
_MOST_OBJECTS = 1_000_000
_MOST_EXPANDED = 1 << 32  # values that a tensor may claim by repeating its storage
_ONE_BYTE = re.compile(rf"{TORCH_FLOAT4}|bits(8|\dx\d)|u?int[1-7]")  # types that NumPy lacks, read as their bytes
_STORAGE_TYPES = {
    "Float": "float32",
    "Double": "float64",
    "Half": "float16",
    "BFloat16": "bfloat16",
    "Bool": "bool",
    "Long": "int64",
    "Int": "int32",
    "Short": "int16",
    "Char": "int8",
    "Byte": "uint8",
    "Untyped": "uint8",
    "ComplexFloat": "complex64",
    "ComplexDouble": "complex128",
    "QInt8": "int8",
    "QUInt8": "uint8",
    "QInt32": "int32",
}


@dataclass(frozen=True)
class _Storage:
    dtype: DType
    read: Callable[[], Array]
    what: str


@dataclass(frozen=True)
class _Tensor:
    """Made into an array only once the whole file has been walked, as the older form keeps its data at the end."""

    storage: _Storage
    dtype: DType
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    flags: Mapping[str, bool]
    is_float4: bool = False

    def __array__(self, dtype: None = None, copy: None = None) -> Array:
        return unpacked_float4(self._stored()) if self.is_float4 else self._stored()

    def _stored(self) -> Array:
        what, size = self.storage.what, self.dtype.itemsize
        if min((self.offset, *self.shape, *self.strides)) < 0 or math.prod(self.shape) > _MOST_EXPANDED * 256:
            raise InputError(f"{what} has a tensor of impossible shape, {list(self.shape)}")
        if not math.prod(self.shape):
            return np.empty(self.shape, self.dtype)
        reach = 1 + sum((length - 1) * stride for length, stride in zip(self.shape, self.strides, strict=True))
        if math.prod(self.shape) > reach + _MOST_EXPANDED:
            raise InputError(f"{what} claims a tensor of shape {list(self.shape)}, but holds only {reach:,} values")
        values = view(self.storage.read()[self.offset * size :], self.dtype, (reach,), f"a tensor in {what}")
        strides = [stride * size for stride in self.strides]
        array: Array = np.ndarray(self.shape, self.dtype, values.view(np.uint8), strides=strides)
        array = array.conj() if self.flags.get("conj") else array
        return -array if self.flags.get("neg") else array


def _tensor(storage: _Storage, dtype: DType, offset: Any, shape: Any, strides: Any, flags: Any = None) -> _Tensor:
    layout = [(int(length), int(stride)) for length, stride in zip(shape, strides, strict=True)]
    lengths, steps = tuple(pair[0] for pair in layout), tuple(pair[1] for pair in layout)
    return _Tensor(storage, dtype, int(offset), lengths, steps, dict(flags or {}))


def _rebuild(storage: _Storage, offset: Any, shape: Any, strides: Any, *rest: Any) -> _Tensor:
    return _tensor(storage, storage.dtype, offset, shape, strides, *rest[2:3])


def _rebuild_typed(storage: _Storage, offset: Any, shape: Any, strides: Any, *rest: Any) -> _Tensor:
    name = rest[2].name.removeprefix("torch.")
    stored = "uint8" if _ONE_BYTE.fullmatch(name) else "uint16" if name == "bits16" else name
    dtype = dtype_named(stored).newbyteorder(storage.dtype.byteorder)
    return replace(_tensor(storage, dtype, offset, shape, strides, *rest[3:4]), is_float4=name == TORCH_FLOAT4)


_KNOWN: dict[str, Callable[..., Any]] = {
    "torch._utils._rebuild_tensor": _rebuild,
    "torch._utils._rebuild_tensor_v2": _rebuild,
    "torch._utils._rebuild_tensor_v3": _rebuild_typed,
    "torch._utils._rebuild_qtensor": lambda *parts: {"integers": _rebuild(*parts[:4]), "quantizer": parts[4]},
    "torch._utils._rebuild_parameter": lambda data, *_: data,
    "torch._utils._rebuild_parameter_with_state": lambda data, *_: data,
    "torch._tensor._rebuild_from_type_v2": lambda rebuild, _type, arguments, _state: rebuild(*arguments),
    "torch.Size": tuple,
    "torch.device": lambda *_: "a device",  # two results from different devices still agree
}


def _storage_type(identity: Any, order: str) -> DType:
    name = identity[1].name.rpartition(".")[2].removesuffix("Storage")
    return dtype_named(order + _STORAGE_TYPES.get(name, name))


def pickle_in(archive: Archive) -> str | None:
    return next((name for name in archive.members if name.endswith("/data.pkl") and name.count("/") == 1), None)


def read_torch_zip(archive: Archive, pickle: str) -> Entries:
    folder, what = pickle.removesuffix("data.pkl"), str(archive.path)
    big = f"{folder}byteorder" in archive.members and archive.read(f"{folder}byteorder").tobytes() == b"big"
    read = lru_cache(1)(archive.read)

    def storage(identity: Any) -> _Storage:
        name = f"{folder}data/{identity[2]}"
        return _Storage(_storage_type(identity, ">" if big else "<"), lambda: read(name), what)

    return _entries(safe_pickle.load(io.BytesIO(archive.read(pickle).data), what, _KNOWN, storage), what)


def read_torch_legacy(path: ResultFile) -> Entries:
    """Five pickles (magic, version, system, the object, its storages' keys), then each storage after its length."""
    what, data = str(path), map_file(path)
    types: dict[str, DType] = {}
    starts: dict[str, int] = {}

    def storage(identity: Any) -> _Storage | None:
        if identity[0] != "storage":
            return None  # a class's source code
        key = str(identity[2])
        types[key] = _storage_type(identity, "<")
        return _Storage(types[key], lambda: data[starts.get(key, data.size) :], what)

    with path.path.open("rb") as file:
        *_, saved, keys = (safe_pickle.load(file, what, _KNOWN, storage) for _ in range(5))
        position = file.tell()
    if not isinstance(keys, list) or not set(map(str, keys)) <= set(types):
        raise InputError(f"{what} is a damaged PyTorch file: its list of storages does not fit its tensors")
    for key in map(str, keys):
        starts[key] = position + 8
        position += 8 + int.from_bytes(data[position : position + 8].tobytes(), "little") * types[key].itemsize
    if position > data.size:
        raise InputError(f"{what} claims {position:,} bytes, but the file holds only {data.size:,}")
    if position < data.size:
        raise InputError(f"{what} has {data.size - position:,} more bytes after what torch.save wrote", fix=_SAVE_ONCE)
    return _entries(saved, what)


def _entries(saved: Any, what: str) -> Entries:
    walk = _Walk(what)
    plain = walk.plain(saved, ())
    if not walk.arrays and walk.classes:
        names = ", ".join(sorted(set(walk.classes))[:3])
        raise InputError(f"{what} holds no tensors, only pickled objects ({names}), whose code is never run")
    classes = {f"the class of object {number}": name for number, name in enumerate(walk.classes, 1)}
    return Annotated(entries_of(plain, what), classes)


class _Walk:
    """Turns what was unpickled into mappings, lists and arrays. An object counts as the data that it was built from."""

    def __init__(self, what: str) -> None:
        self.what = what
        self.objects = self.arrays = 0
        self.classes: list[str] = []

    def plain(self, value: Any, above: tuple[int, ...]) -> Any:
        self.objects += not isinstance(value, int | float)
        if self.objects > _MOST_OBJECTS or len(above) > 200:
            raise InputError(f"{self.what} holds over {_MOST_OBJECTS:,} objects, or nests them too deeply")
        if id(value) in above:
            return "a reference to its own container"
        above = (*above, id(value))
        if isinstance(value, Inert):
            return self._object(value, above)
        if isinstance(value, dict):
            return {key: self.plain(item, above) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.plain(item, above) for item in value]
        if isinstance(value, set | frozenset):
            return sorted(map(str, value))
        self.arrays += isinstance(value, _Tensor)
        return getattr(value, "name", "a function") if callable(value) else value

    def _object(self, value: Inert, above: tuple[int, ...]) -> Any:
        if (array := self._numpy(value)) is not None:
            self.arrays += 1
            return array
        self.classes.append(value.name)
        state = value.state if isinstance(value.state, dict) else {} if value.state is None else {"state": value.state}
        return self.plain({**dict(enumerate(value.arguments)), **state, **value.items}, above)

    def _numpy(self, value: Inert) -> Array | None:
        axes = None
        try:
            if value.name.endswith("multiarray.scalar"):
                shape, described, fortran, data = (), value.arguments[0], False, value.arguments[1]
            elif value.name.endswith("multiarray._reconstruct"):
                _, shape, described, fortran, data = value.state
            elif value.name.endswith("numeric._frombuffer"):  # pickle protocol 5
                data, described, shape, order, *more = value.arguments
                fortran, axes = order == "F", more[0] if more else None
            else:
                return None
            kind = described.arguments[0]  # a code such as "f4", or one of ml_dtypes' classes
            name = kind if isinstance(kind, str) else kind.name.rpartition(".")[2]
            dtype = dtype_named(described.state[1].strip("|=") + name)
            array = view(np.frombuffer(data, np.uint8), dtype, shape, self.what, fortran=bool(fortran))
            return array if axes is None else array.transpose(axes)
        except (AttributeError, TypeError, ValueError, IndexError, InputError):
            return None  # an array of objects, which is walked like any other

"""Read HDF5 datasets by path, with attributes and links as metadata. Links are not followed."""

import hashlib
from collections.abc import Iterator
from functools import partial
from typing import Any

import h5py
import numpy as np

from firstfault.comparison.entries import Annotated, Entries
from firstfault.comparison.readers.objects import as_array
from firstfault.comparison.result_file import ResultFile
from firstfault.comparison.storage import Array, map_file, release, scratch, view
from firstfault.model.errors import InputError

_SLAB = 8 << 20  # bytes
_MOST_UNSTORED = 1 << 30  # bytes of fill value that a dataset may claim without holding them


def read_hdf5(path: ResultFile) -> Entries:
    try:
        with h5py.File(path, "r") as file:
            items = {"/": file}
            file.visititems(items.__setitem__)
            names = [name for name, item in items.items() if isinstance(item, h5py.Dataset)]
            skipped: list[str] = []
            metadata = {key: text for name, item in items.items() for key, text in _metadata(name, item, skipped)}
    except (OSError, RuntimeError, KeyError) as error:
        raise InputError(f"{path} is a damaged HDF5 file, perhaps cut short: {error}") from error
    entries: Entries = {name: partial(_read_dataset, path, name) for name in names}
    return Annotated(entries, metadata, [f"{part} in {path}" for part in skipped])


def _metadata(name: str, item: Any, skipped: list[str]) -> Iterator[tuple[str, str]]:
    for key in item.attrs:
        try:
            yield f"the attribute {key} of {name}", _spelled(np.asarray(item.attrs[key]))
        except (OSError, TypeError):  # a type that NumPy lacks
            skipped.append(f"the attribute {key} of {name}")
    for key in item if isinstance(item, h5py.Group) else ():
        link, full_name = item.get(key, getlink=True), f"{name}/{key}".lstrip("/")
        if isinstance(link, h5py.SoftLink):
            yield f"the link {full_name}", link.path
        elif isinstance(link, h5py.ExternalLink):
            skipped.append(f"the link {full_name} to {link.filename}")


def _spelled(value: Array) -> str:
    if value.size <= 16:
        return str(value.tolist())
    data = str(value.tolist()).encode() if value.dtype.hasobject else value.tobytes()
    return f"{list(value.shape)} values with SHA-256 {hashlib.sha256(data).hexdigest()[:16]}"


def _read_dataset(path: ResultFile, name: str) -> Array:
    try:
        with h5py.File(path, "r") as file:
            return _array(path, file[name], f"{path}: {name}")
    except (OSError, RuntimeError, KeyError, TypeError) as error:
        raise InputError(f"{path}: cannot read its dataset {name}: {error}") from error


def _array(path: ResultFile, dataset: Any, what: str) -> Array:
    if not dataset.size:
        return np.empty(dataset.shape or 0, dataset.dtype)
    if h5py.check_string_dtype(dataset.dtype):
        return as_array(dataset.asstr(errors="backslashreplace")[()], what)
    if dataset.dtype.hasobject:
        raise InputError(f"{what} holds references or values of varying length, which cannot be compared")
    offset = dataset.id.get_offset()
    if offset is not None and dataset.id.get_type() == h5py.h5t.py_create(dataset.dtype, logical=True):
        return view(map_file(path)[offset:], dataset.dtype, dataset.shape, what)
    stored = dataset.id.get_storage_size()
    if dataset.nbytes > _MOST_UNSTORED + stored * (1100 if dataset.compression else 1) and not dataset.is_virtual:
        raise InputError(f"{what} claims {dataset.nbytes:,} bytes of data, but the file holds only {stored:,}")
    if dataset.nbytes <= _SLAB:
        return np.asarray(dataset[()])
    array = view(scratch(dataset.nbytes), dataset.dtype, dataset.shape, what)
    rows = max(_SLAB * len(array) // array.nbytes, dataset.chunks[0] if dataset.chunks else 1)
    for start in range(0, len(array), rows):
        slab = np.s_[start : min(start + rows, len(array))]
        dataset.read_direct(array, slab, slab)
        release(array[slab])
    return array

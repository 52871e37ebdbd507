"""Read Ascend dumps for `compare`."""

import re
from collections import Counter
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from firstfault.model.errors import InputError
from firstfault.platforms.ascend.files import dump, dump_name
from firstfault.platforms.ascend.files.dump_name import DumpName

# Huawei's scripts save a framework's results on the CPU as NODE.OUTPUT.MICROSECONDS.npy.
_CPU_DUMP = re.compile(r"([^.]+)\.(\d+)\.\d{16}\.npy")


def read(path: Path) -> Mapping[str, NDArray[Any]] | None:
    """The inputs and outputs in their original layouts. One of a type that NumPy lacks is its bytes."""
    if _name(path) is None:
        return None
    is_fused = _fused_name(path) is not None
    tensors = {}
    for tensor in dump.read(path).having("input", "output"):
        values = tensor.values()
        role = "fused input" if is_fused and tensor.role == "input" else tensor.role
        index = tensor.original_index if is_fused and tensor.role == "output" else tensor.index
        tensors[f"{role}.{index}"] = tensor.raw() if values is None else values
    return tensors


def pairing_name(path: Path) -> str | None:
    if cpu := _CPU_DUMP.fullmatch(path.name):
        return f"{cpu[1]}.output.{cpu[2]}"
    name = _name(path)
    return None if name is None else _fused_name(path) or name.node or f"task {name.task}"


def time_run(path: Path) -> float | None:
    name = _name(path)
    return None if name is None else name.time


def _name(path: Path) -> DumpName | None:
    name = path.name
    if name.isdecimal():
        name = _original_names(path.parent, path.parent.stat().st_mtime_ns).get(name, name)
    return dump_name.parse(name)


def _fused_name(path: Path) -> str | None:
    return _fused_names(path.parent, path.parent.stat().st_mtime_ns).get(path.name)


@lru_cache(maxsize=4)
def _original_names(folder: Path, _changed: int) -> dict[str, str]:
    return dump_name.original_names(folder)


@lru_cache(maxsize=4)
def _fused_names(folder: Path, _changed: int) -> dict[str, str]:
    """For each fused node's file, the framework's operator whose results it gives, if no other node claims that."""
    nodes = {path: name.node for path in folder.iterdir() if (name := _name(path))}
    origins = {path.name: origin for path in nodes if (origin := _origin(path))}
    claims = Counter([*nodes.values(), *origins.values()])
    return {file: origin for file, origin in origins.items() if claims[origin] == 1}


def _origin(path: Path) -> str | None:
    try:
        outputs = dump.read(path).having("output")
    except (InputError, OSError):
        return None  # It is reported when its turn comes.
    names = {tensor.original_name for tensor in outputs}
    distinct = len({tensor.original_index for tensor in outputs}) == len(outputs)
    return dump_name.flattened(name) if len(names) == 1 and distinct and (name := names.pop()) else None

"""Read the traces that `run --trace` stores: a folder for each process, under `traces/` in the run folder.

    about.json      the version, the process, and its environment
    tables.jsonl    one entry a line, `[table, fields]`; each table's entries are numbered from 0
    rows.bin        a row for each value, in the order in which the host asked for them (`ROW`)
    edges.bin       which rows each row was made from (`EDGE`), in the order of the rows
    summaries.bin   fingerprints (`SUMMARY`), defined in the PyTorch platform's fingerprint.h

The files only grow, so a process that was killed leaves a shorter trace that is still valid.
"""

import json
import mmap
import os
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from firstfault.model.errors import InputError
from firstfault.model.fault import Location

FOLDER = "traces"
VERSION = 1
NONE = 0xFFFFFFFF  # in place of a form, arguments or a summary
ROW = np.dtype([(name, "<u4") for name in ("step", "site", "form", "arguments", "summary")])
EDGE = np.dtype([("row", "<u4"), ("parent", "<u4")])
SUMMARY = np.dtype(
    [
        ("hash", "<u8"),
        ("sketch", "<f4", 16),
        *((name, "<f4") for name in ("squares", "sum", "peak")),
        ("left_out", "<u4"),
        ("elements", "<u8"),
    ]
)


class RowKind(Enum):
    RESULT = "result"  # of an operator, or of a region that is observed as one
    CAST = "cast"
    INPUT = "input"  # from outside PyTorch, or from a DataLoader
    UNSEEN = "unseen"  # written by code that is not observed, such as a Triton kernel or a collective
    WEIGHT = "weight"  # a parameter or a buffer, as it was first used
    GRADIENT = "gradient"  # of its first parent
    SETTING = "setting"  # of an optimizer
    STATE = "state"  # an optimizer's, before its step
    UPDATE = "update"  # a parameter, after that step
    RANDOM = "random"  # a generator's state; its arguments are the seed
    # These mark the use of a value, which is their first parent.
    OUTPUT = "output"  # of a module
    PREDICTION = "prediction"  # the output of a whole model
    LOSS = "loss"
    BACKWARD = "backward"  # where a backward pass starts
    APPLIED = "applied"  # a gradient, as the optimizer gets it
    READ = "read"  # by item(), print(), torch.save() and the like
    # These have no value.
    JOIN = "join"  # stands for all its parents
    GAP = "gap"  # stands for steps that were left out


class Site(Struct, frozen=True):
    kind: RowKind
    operator: str
    phase: str
    module: str | None = None
    name: str | None = None  # of a weight, a setting or a generator, or an output's position
    line: Location | None = None
    library: Location | None = None  # the innermost line outside torch, if that is not the user's
    precision: str | None = None  # a type that it may compute in, though no operand has it


class Form(Struct, frozen=True):
    dtype: str
    shape: tuple[int, ...]
    device: str


class About(Struct, kw_only=True):
    version: int = VERSION
    pid: int
    started: float  # Unix seconds
    rank: int | None = None
    steps: int = 0
    environment: dict[str, str] = {}
    waited_for: list[str] = []  # types of device whose tensors were copied to the host
    left_out: int = 0  # steps
    failures: list[str] = []  # errors of ours, each of which cost some rows
    full: bool = False  # it reached its size limit, and the program went on
    complete: bool = False  # the process ended in order, and all was written


@dataclass
class Trace:
    about: About
    sites: list[Site]
    forms: list[Form]
    arguments: list[str]
    rows: NDArray[Any]
    edges: NDArray[Any]
    summaries: NDArray[Any]

    def release(self) -> None:
        """Give back the memory that reading has taken. The arrays stay valid, as they map their files."""
        array: object
        for array in (self.rows, self.edges, self.summaries):
            while isinstance(array, np.ndarray):
                array = array.base
            if isinstance(array, mmap.mmap) and hasattr(array, "madvise"):
                array.madvise(mmap.MADV_DONTNEED)


def trace_folders(run_folder: Path) -> list[Path]:
    return sorted(path for path in (run_folder / FOLDER).glob("[0-9]*-*") if path.is_dir())


def count_values(run_folder: Path) -> int:
    return sum(path.stat().st_size // SUMMARY.itemsize for path in (run_folder / FOLDER).glob("*/summaries.bin"))


def unseeded_lines(run_folder: Path) -> list[str]:
    """Return each `file:line` at which a NumPy generator was made with no seed."""
    path = run_folder / FOLDER / "unseeded.txt"
    return list(dict.fromkeys(os.fsdecode(path.read_bytes()).splitlines())) if path.is_file() else []


def read_trace(folder: Path) -> Trace:
    try:
        fields = json.loads((folder / "about.json").read_bytes())
        if (version := fields["version"]) <= VERSION:
            return _read(folder, msgspec.convert(fields, About))
    except (OSError, ValueError, KeyError, TypeError, msgspec.ValidationError) as error:
        raise InputError(f"the trace in {folder} is damaged: {error}", fix="copy or record the run again") from error
    raise InputError(
        f"{folder} is a trace of version {version}, and this firstfault reads up to version {VERSION}",
        fix="upgrade firstfault",
    )


def _read(folder: Path, about: About) -> Trace:
    tables: dict[str, list[Any]] = {"site": [], "form": [], "arguments": []}
    for line in (folder / "tables.jsonl").read_bytes().split(b"\n")[:-1]:
        table, entry = json.loads(line)
        tables.setdefault(table, []).append(entry)
    rows, edges = _mapped(folder / "rows.bin", ROW), _mapped(folder / "edges.bin", EDGE)
    summaries = _mapped(folder / "summaries.bin", SUMMARY)
    # The device may not have finished the last summaries when the process ended.
    if len(late := np.flatnonzero((rows["summary"] >= len(summaries)) & (rows["summary"] != NONE))):
        if about.complete:
            raise ValueError("summaries.bin is cut short")
        rows = rows[: late[0]]
    if about.complete and len(edges) and edges["row"][-1] >= len(rows):
        raise ValueError("rows.bin is cut short")
    edges = edges[: np.searchsorted(edges["row"], len(rows))]
    for table, entries in tables.items():
        if table in ("site", "form", "arguments") and np.any((rows[table] >= len(entries)) & (rows[table] != NONE)):
            raise ValueError(f"a row's {table} is missing from tables.jsonl")
    if np.any(edges["parent"] >= edges["row"]) or np.any(edges["row"][1:] < edges["row"][:-1]):
        raise ValueError("edges.bin is out of order")
    if np.any(rows["site"] == NONE) or np.any((rows["form"] == NONE) != (rows["summary"] == NONE)):
        raise ValueError("rows.bin holds a row that is not whole")
    sites, forms = msgspec.convert(tables["site"], list[Site]), msgspec.convert(tables["form"], list[Form])
    return Trace(about, sites, forms, msgspec.convert(tables["arguments"], list[str]), rows, edges, summaries)


def _mapped(path: Path, dtype: np.dtype[Any]) -> NDArray[Any]:
    count = path.stat().st_size // dtype.itemsize
    return np.asarray(np.memmap(path, dtype, "r", shape=(count,))) if count else np.empty(0, dtype)

"""The JSON files that the compiler writes beside a kernel."""

from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from firstfault.model.errors import InputError
from firstfault.model.fault import Location
from firstfault.platforms.ascend.files.tensor import Tensor, dtype_named
from firstfault.text_files import open_text

_T = TypeVar("_T")


class _Parameter(Struct):
    index: int = 0
    dtype: str = ""
    format: str | None = None
    shape: tuple[int, ...] | None = None
    format_match_mode: str | None = None


class _Support(Struct):
    # An absent optional tensor is null, and a list of tensors is a list.
    inputs: list[_Parameter | list[Any] | None] = []
    outputs: list[_Parameter | list[Any] | None] = []


class KernelMeta(Struct, rename="camel"):
    block_dim: int = -1  # decided at run time
    parameters: list[Any] = []  # one for each argument
    compile_info: Any = None
    support_info: _Support = msgspec.field(default_factory=_Support)

    def variable(self, name: str) -> int | None:
        """A fact of the chip that the kernel was built for, such as `ub_size` or `core_num`."""
        variables = self.compile_info.get("vars") if isinstance(self.compile_info, dict) else None
        value = variables.get(name) if isinstance(variables, dict) else None
        return value if isinstance(value, int) else None

    @property
    def needs_clearing(self) -> bool:
        """Whether it adds atomically into memory that another task must zero first."""
        return self.compile_info is not None and any(self.parameters)

    def tensors(self) -> list[Tensor]:
        """What the kernel was built to take."""
        return [
            Tensor(
                role=role,
                index=entry.index,
                dtype=dtype_named(entry.dtype),
                layout=None if entry.format_match_mode == "FormatAgnostic" else entry.format,
                shape=entry.shape,
            )
            for role, entries in (("input", self.support_info.inputs), ("output", self.support_info.outputs))
            for entry in entries
            if isinstance(entry, _Parameter)
        ]


class _Line(Struct):
    cce_line: int
    loc: tuple[str, int | str] = ("", "")


class _LineTable(Struct):
    cce_line2loc: list[_Line] = []


def read(path: Path) -> KernelMeta:
    return _decode(path, KernelMeta)


def python_line(path: Path, cce_line: int) -> Location | None:
    """The operator's own line that a `_loc.json` gives for a line of its CCE."""
    for table in _decode(path, list[_LineTable]):
        for entry in table.cce_line2loc:
            file, line = entry.loc
            if entry.cce_line == cce_line and file and str(line).isdecimal():
                return Location(file, int(line))
    return None


def _decode(path: Path, kind: type[_T]) -> _T:
    try:
        with open_text(path) as file:
            return msgspec.json.decode(file.read(), type=kind)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{path} is not a kernel's description: {error}") from None

"""A kernel's parameters and a launch's arguments, as native/recorder/opencl records them."""

import re
import struct
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

from firstfault.model.fault import Argument
from firstfault.model.wording import counted

# The element types of OpenCL C, as `struct` and NumPy both spell them.
_CODES = {"char": "b", "uchar": "B", "short": "h", "ushort": "H", "int": "i", "uint": "I", "long": "q", "ulong": "Q"}
_CODES |= {"half": "e", "float": "f", "double": "d"}


class ArgumentKind(IntEnum):
    UNSET = 0
    VALUE = 1
    BUFFER = 2
    LOCAL = 3
    SHARED_POINTER = 4
    OTHER_OBJECT = 5
    NULL_POINTER = 6


class Parameter(NamedTuple):
    """Each is empty if the driver doesn't say."""

    space: str = ""
    qualifier: str = ""
    type: str = ""
    name: str = ""

    @property
    def element(self) -> str | None:
        """The `struct` code of a scalar, or of the elements of a vector or of what a pointer points to."""
        match = re.fullmatch(r"(unsigned )?([a-z]+)\d*\s*\*?", self.type)
        return _CODES.get(("u" if match[1] else "") + match[2]) if match else None


class Given(NamedTuple):
    position: int
    parameter: Parameter
    kind: ArgumentKind
    payload: bytes

    @property
    def name(self) -> str:
        return self.parameter.name or f"argument {self.position}"

    @property
    def size(self) -> int:
        """Of a buffer or of local memory."""
        return int.from_bytes(self.payload[:8], "little")

    @property
    def handle(self) -> int | None:
        """Of a buffer, or of a sub-buffer's parent."""
        return int.from_bytes(self.payload[8:16], "little") if self.kind is ArgumentKind.BUFFER else None

    @property
    def origin(self) -> int:
        """Of a sub-buffer within its parent."""
        return int.from_bytes(self.payload[16:24], "little")

    def described(self) -> Argument:
        argument = Argument(index=self.position, name=self.parameter.name or None, value=_WORDS.get(self.kind, ""))
        if self.kind is ArgumentKind.VALUE:
            argument.value = shown(self.parameter, self.payload)
        elif self.kind is ArgumentKind.LOCAL:
            argument.value = f"{counted(self.size, 'byte')} of local memory"
        elif self.kind is ArgumentKind.BUFFER:
            argument.value, argument.points_to = f"{self.handle:#x}", f"a buffer of {counted(self.size, 'byte')}"
            if len(self.payload) > 16:
                argument.points_to = f"a sub-buffer of {counted(self.size, 'byte')} at offset {self.origin:,}"
        return argument


_WORDS = {
    ArgumentKind.UNSET: "not set",
    ArgumentKind.SHARED_POINTER: "shared virtual memory",
    ArgumentKind.OTHER_OBJECT: "an image or another object",
    ArgumentKind.NULL_POINTER: "NULL",
}


def shown(parameter: Parameter, value: bytes) -> str:
    code = parameter.element
    if not code or not value or len(value) % struct.calcsize(code):
        return f"0x{value[::-1].hex()}" if len(value) <= 8 else value[:16].hex(" ", -4) + " ..."
    numbers = [f"{n:.7g}" if isinstance(n, float) else str(n) for (n,) in struct.iter_unpack(f"<{code}", value)]
    return numbers[0] if len(numbers) == 1 else f"({', '.join(numbers)})"


def parse_signature(text: str | None) -> tuple[int, list[Parameter]]:
    """The number of the kernel's build, and its parameters."""
    build, *lines = (text or "0").split("\n")
    return int(build), [Parameter(*line.split("\t")[:4]) for line in lines]


def given_arguments(parameters: list[Parameter], kept: bytes) -> Iterator[Given]:
    """As many as there was room for."""
    at = 0
    for position, parameter in enumerate(parameters):
        if at + 2 > len(kept):
            return
        start, end = at + 2, at + 2 + kept[at + 1]
        yield Given(position, parameter, ArgumentKind(kept[at]), kept[start:end])
        at = end

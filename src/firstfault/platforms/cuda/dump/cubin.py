"""Read a relocated cubin from a dump. Its addresses are those at which the code ran."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from firstfault.platforms.cuda.dump.elf import SYMBOLS, Bytes, Elf, Malformed, string_at
from firstfault.platforms.cuda.dump.flow import Flow
from firstfault.platforms.cuda.dump.line_table import Frame, Lines
from firstfault.platforms.cuda.dump.result import Parameter
from firstfault.platforms.cuda.dump.sass import NoDisassembly, disassemble

_SYMBOL = np.dtype(
    [("name", "<u4"), ("info", "u1"), ("other", "u1"), ("section", "<u2"), ("at", "<u8"), ("size", "<u8")]
)
_OBJECT_SYMBOL, _FUNCTION_SYMBOL = 1, 2
_EXECUTABLE_TYPE = 1
_SIZED_ATTRIBUTE = 4  # in .nv.info; any other attribute is four bytes in all
_PARAMETER, _LARGE_PARAMETER = 0x17, 0x45  # the second is for kernels with more than 4 KiB of parameters
_FIRST_ABI_WITH_MOVED_ARCHITECTURE = 8


@dataclass(frozen=True)
class Function:
    """A kernel or a device function. One that was compiled for a single kernel shares that kernel's section."""

    cubin: "Cubin"
    symbol: str
    start: int
    section: int

    @property
    def section_start(self) -> int:
        return int(self.cubin.elf.sections["address"][self.section])

    def frames(self, address: int) -> list[Frame]:
        return self.cubin.lines(self.section_start).frames(address)

    def parameters(self) -> list[Parameter]:
        by_position = {}
        for attribute, value in _attributes(self.cubin.elf.named(f".nv.info.{self.symbol}")):
            if attribute in (_PARAMETER, _LARGE_PARAMETER) and len(value) >= 12:
                position, offset, packed = struct.unpack_from("<4xHHI", value)
                by_position[position] = Parameter(offset, packed >> 18 if attribute == _PARAMETER else packed & 0xFFFF)
        return [by_position[position] for position in sorted(by_position)]


class Cubin:
    def __init__(self, data: Bytes) -> None:
        self.elf = Elf(data)
        self._lines: dict[int, Lines] = {}
        self._disassemblies: dict[int, Flow | NoDisassembly] = {}

    @property
    def architecture(self) -> int:
        header = self.elf.header
        return int(header.flags >> (8 if header.abi_version >= _FIRST_ABI_WITH_MOVED_ARCHITECTURE else 0) & 0xFF)

    @property
    def address_bank(self) -> bytes:
        """Constant bank 4, from which the code loads the addresses of the module's variables."""
        return self.elf.named(".nv.constant4")

    def disassembly(self, section: int) -> Flow | NoDisassembly:
        if section not in self._disassemblies:
            try:
                self._disassemblies[section] = Flow(disassemble(self.elf.content(section).tobytes(), self.architecture))
            except NoDisassembly as failure:
                self._disassemblies[section] = failure
        return self._disassemblies[section]

    def lines(self, section_start: int) -> Lines:
        if section_start not in self._lines:
            self._lines[section_start] = Lines(
                self.elf.named(".debug_line"), self.elf.named(".debug_str"), section_start
            )
        return self._lines[section_start]

    def function_at(self, address: int) -> Function | None:
        sections, at = self.elf.sections, np.uint64(address)
        holds = (sections["address"] != 0) & (sections["address"] <= at) & (at - sections["address"] < sections["size"])
        holders = np.flatnonzero(holds & (self.elf.types == _EXECUTABLE_TYPE))
        if not len(holders) or not len(symbols := self._symbols_holding(address, _FUNCTION_SYMBOL)):
            return None
        innermost = symbols[np.argmax(symbols["at"])]
        names = self.elf.content(int(sections["link"][self.elf.of_type(SYMBOLS)[0]])).tobytes()
        # The compiler names a kernel's private copy of a function $KERNEL$FUNCTION.
        name = string_at(names, int(innermost["name"]))
        name = name.rpartition("$")[2] if name.startswith("$") else name
        return Function(self, name, int(innermost["at"]), int(holders[0]))

    def strings_at(self, address: int) -> set[str]:
        """The string constants that may be at an address. Relocation loses their order, but not their lengths."""
        sizes = self._symbols_holding(address, _OBJECT_SYMBOL)["size"].tolist()
        strings = self.elf.named(".nv.global.init").split(b"\0")
        return {string.decode(errors="replace") for string in strings if len(string) + 1 in sizes}

    def _symbols_holding(self, address: int, kind: int) -> NDArray[Any]:
        tables, at = self.elf.of_type(SYMBOLS), np.uint64(address)
        if not len(tables):
            raise Malformed("a module has no symbols")
        content = self.elf.content(int(tables[0]))
        symbols = np.frombuffer(content.data, _SYMBOL, len(content) // _SYMBOL.itemsize)
        holding = (symbols["info"] & 0xF == kind) & (symbols["at"] <= at) & (at - symbols["at"] < symbols["size"])
        found: NDArray[Any] = symbols[holding]
        return found


def _attributes(info: bytes) -> Iterator[tuple[int, bytes]]:
    position = 0
    while position + 4 <= len(info):
        form, attribute, size = struct.unpack_from("<BBH", info, position)
        position += 4
        if form == _SIZED_ATTRIBUTE:
            yield attribute, info[position : position + size]
            position += size

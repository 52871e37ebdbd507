"""A kernel's `.o.txt`, as `cce-objdump -d --line-numbers` writes it."""

import re
from collections import deque
from pathlib import Path

from msgspec import Struct

from firstfault.model.fault import Location
from firstfault.text_files import open_text

_SYMBOL = re.compile(r"([0-9a-f]{8,16}) <([^>]+?)(?:\$local)?>:")
_INSTRUCTION = re.compile(r"\s*([0-9a-f]{1,16}):\s+(?:[0-9a-f]{8}\s+|(?:[0-9a-f]{2} ){4}\s*)?(\S.*)")
_SOURCE = re.compile(r"(?:; )?(\S.*\.(?:cce|cpp|cc|h|hpp)):(\d{1,9})\b")
_WITHHELD = "<not available>"  # released toolkits print this for every instruction
_EACH_SIDE = 8

_SCALAR_ACCESS = re.compile(r"(LD|ST)\w*\.\w*?(\d+)\s+\w+, *\[(\w+)(?:, *#?(-?\w+))?\](?:, *#(-?\w+))?")
_COPY = re.compile(r"MOV_([A-Z0-9]+)_TO_([A-Z0-9]+)")
_MEMORIES = {"OUT": "device memory", "GM": "device memory", "UBUF": "UB", "CBUF": "L1"}


class Instruction(Struct, frozen=True):
    address: int  # within the object file
    text: str | None
    source: Location | None


class Excerpt(Struct):
    start: int  # the kernel's, within the object file
    failing: Instruction
    around: list[Instruction]  # in order, the failing one among them


def excerpt(path: Path, symbols: list[str], offset: int) -> Excerpt | None:
    """The instruction at `offset` in the first of the `symbols` that the file has. None if it lies outside."""
    span = _span(path, symbols)
    if span is None or span.start + offset not in span:
        return None
    around: deque[Instruction] = deque(maxlen=2 * _EACH_SIDE + 1)
    source = None
    with open_text(path) as file:
        for line in file:
            if match := _INSTRUCTION.match(line):
                address, text = int(match[1], 16), " ".join(match[2].split())
                if address >= min(span.stop, span.start + offset + 4 * _EACH_SIDE + 1):
                    break
                if address in span:
                    around.append(Instruction(address, None if text == _WITHHELD else text, source))
            elif match := _SOURCE.match(line):
                source = Location(match[1], int(match[2]))
            elif _SYMBOL.match(line):
                source = None
    failing = next((instruction for instruction in around if instruction.address == span.start + offset), None)
    return Excerpt(span.start, failing, list(around)) if failing else None


def _span(path: Path, symbols: list[str]) -> range | None:
    """One object file holds a kernel for each tiling key. A file with a single kernel needs no name."""
    with open_text(path) as file:
        starts = {match[2]: int(match[1], 16) for line in file if (match := _SYMBOL.match(line))}
    start = next((starts[symbol] for symbol in symbols if symbol in starts), None)
    if start is None:
        return range(1 << 62) if len(starts) <= 1 else None
    return range(start, min((other for other in starts.values() if other > start), default=1 << 62))


def memory_effect(text: str, registers: dict[str, int]) -> str | None:
    """What an instruction does with memory, in words."""
    if copy := _COPY.match(text):
        return "copies from {} to {}".format(*(_MEMORIES.get(name, name) for name in copy.groups()))
    if access := _SCALAR_ACCESS.match(text):
        verb, width, base, inside, after = access.groups()
        offset = inside or after
        place = base if offset in (None, "0") else f"{base} with offset {offset}"
        value = f" ({base} was {registers[base]:#x} when the core stopped)" if base in registers else ""
        return f"{'reads' if verb == 'LD' else 'writes'} {width} bits at the address in {place}{value}"
    return "computes on vectors in UB" if text.startswith("V") else None

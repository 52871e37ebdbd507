"""Emulate the integer SASS instructions that compute addresses. Any other instruction is Unknown."""

import struct
from collections.abc import Callable

from firstfault.platforms.cuda.dump.sass import Instruction, registers

WORD = 0xFFFFFFFF
Read = Callable[[str, int], int]  # an operand, and which of its 32-bit words


class Unknown(Exception):
    """The value can't be known for certain."""


def family(instruction: Instruction) -> str:
    """The opcode, without the U of the form that works on uniform registers."""
    return instruction.opcode.removeprefix("U")


def result(instruction: Instruction, register: str, read: Read) -> int:
    """What the instruction wrote to that register, or to that carry predicate."""
    operation, understood = _OPERATIONS.get(family(instruction), (None, ""))
    if operation is None or not instruction.modifiers <= set(understood.split()) or not instruction.result_count:
        raise Unknown
    try:
        total = operation(instruction, _Operands(instruction.sources, read))
    except IndexError as error:  # a form with fewer operands than those known
        raise Unknown from error
    words = [name for name in registers(instruction.operands[0], 4) if name in instruction.written]
    if register in words:
        return total >> 32 * words.index(register) & WORD
    # With two carries, which of them takes a single one is not documented.
    if words and instruction.operands[1 : instruction.result_count] == [register]:
        return int(total >> 32 * len(words) != 0)
    raise Unknown


class _Operands:
    def __init__(self, names: list[str], read: Read) -> None:
        self.names, self._read = names, read

    def word(self, position: int, which: int = 0) -> int:
        """A negated register is its complement plus one, which matters to the carry."""
        name = self.names[position]
        if name[0] in "-~" and not name.startswith("-0x"):
            return (self._read(name[1:], which) ^ WORD) + (name[0] == "-" and which == 0)
        return self._read(name, which)

    def signed(self, position: int) -> int:
        return (self.word(position) & WORD ^ 1 << 31) - (1 << 31)

    def pair(self, position: int) -> int:
        return self.word(position) + (self.word(position, 1) << 32)

    def carries(self, first: int) -> int:
        return sum(self.word(position) for position in range(first, len(self.names)))


def _move(instruction: Instruction, operands: _Operands) -> int:
    if len(operands.names) > 1 and operands.names[1] != "0xf":  # a mask of bytes
        raise Unknown
    return sum(operands.word(0, which) << 32 * which for which in range(len(instruction.written)))


def _two_halves(instruction: Instruction, operands: _Operands) -> int:
    """HFMA2 d, -RZ, RZ, high, low is how the compiler makes a constant while the integer units are busy."""
    if operands.names[:2] != ["-RZ", "RZ"]:
        raise Unknown
    try:
        return int.from_bytes(struct.pack(">ee", float(operands.names[2]), float(operands.names[3])), "big")
    except ValueError as error:
        raise Unknown from error


def _multiply_add(instruction: Instruction, operands: _Operands) -> int:
    factor = operands.word if "U32" in instruction.modifiers else operands.signed
    product = 0 if "RZ" in operands.names[:2] else factor(0) * factor(1)
    if "WIDE" in instruction.modifiers:
        return product % (1 << 64) + operands.pair(2) + operands.carries(3)
    return (product & WORD) + operands.word(2) + operands.carries(3)


def _add(instruction: Instruction, operands: _Operands) -> int:
    terms = 3 if family(instruction) == "IADD3" else 2
    term = operands.pair if "64" in instruction.modifiers else operands.word
    return sum(map(term, range(terms))) + operands.carries(terms)


def _shift_add(instruction: Instruction, operands: _Operands) -> int:
    """LEA d, low, base, [high,] shift, [carry]"""
    if "HI" not in instruction.modifiers:
        if operands.names[0][0] in "-~":
            raise Unknown
        return (operands.word(0) << (operands.word(2) & 31) & WORD) + operands.word(1) + operands.carries(3)
    if any(name[0] in "-~" for name in operands.names[:3:2]):
        raise Unknown
    extended = "SX32" in instruction.modifiers
    index = operands.signed(0) if extended else operands.word(0) | operands.word(2) << 32
    shift = 2 if extended else 3
    return (index << (operands.word(shift) & 31) >> 32 & WORD) + operands.word(1) + operands.carries(shift + 1)


def _funnel_shift(instruction: Instruction, operands: _Operands) -> int:
    """SHF d, low, shift, high"""
    modifiers = instruction.modifiers
    high = operands.signed(2) if modifiers & {"S32", "S64"} else operands.word(2)
    value, shift = high << 32 | operands.word(0), operands.word(1)
    if shift >= 32:
        raise Unknown
    shifted = value << shift if "L" in modifiers else value >> shift
    return shifted >> (32 if "HI" in modifiers else 0) & WORD


def _logic(instruction: Instruction, operands: _Operands) -> int:
    """Each bit of the result is looked up in a table of eight, by the three operands' bits."""
    if instruction.result_count != 1:
        raise Unknown
    a, b, c, table = map(operands.word, range(4))
    rows = (row for row in range(8) if table >> row & 1)
    return sum((a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c) & WORD for row in rows)


def _select(instruction: Instruction, operands: _Operands) -> int:
    return operands.word(0 if operands.word(2) else 1)


# Each with the modifiers that it understands.
_OPERATIONS: dict[str, tuple[Callable[[Instruction, _Operands], int], str]] = {
    **dict.fromkeys(["MOV", "LDC", "LDCU", "S2R", "S2UR", "CS2R"], (_move, "64 128")),
    "HFMA2": (_two_halves, "MMA"),
    "IMAD": (_multiply_add, "MOV SHL IADD U32 WIDE X"),
    **dict.fromkeys(["IADD3", "IADD", "VIADD"], (_add, "X 64")),
    "LEA": (_shift_add, "HI X SX32"),
    "SHF": (_funnel_shift, "L R HI U32 S32 U64 S64"),
    "LOP3": (_logic, "LUT"),
    "SEL": (_select, ""),
}

"""Compute the offset in its kernel at which an AI Core failed.

The current pc is where the scalar unit had got to. The pipe that failed runs behind it, and keeps the low bits of
its own pc in its info register.
"""

from firstfault.platforms.ascend.aicore.errors import ErrorType, error_types
from firstfault.platforms.ascend.aicore.registers import bits
from firstfault.platforms.ascend.aicore.report import CoreReport, Generation

_ADDRESS_BITS = (1 << 48) - 1  # the first generation keeps flags above them
# Second generation, in the order that settles a tie: each unit's register bits that are the pc's bits 17 to 10.
_UPPER_PC_BITS = {"CUBE": (31, 24), "CCU": (30, 23), "MTE": (39, 32), "VEC": (39, 32), "FIXP": (7, 0)}
_SCALAR_BUS_ERROR = 79  # records no pc


def start(report: CoreReport) -> int | None:
    address = report.registers.get("pc start")
    return None if address is None else address & _ADDRESS_BITS


def offset(report: CoreReport) -> int | None:
    """The current pc minus the start pc."""
    return _from_start(report, report.registers.get("current"))


def corrected_offset(report: CoreReport) -> int | None:
    """The offset of the failing instruction itself, where the failing unit recorded it."""
    types, current = error_types(report), report.registers.get("current")
    if not types or not current:
        return None
    correct = {Generation.FIRST: _first, Generation.SECOND: _second, Generation.THIRD: _third}[report.generation]
    return _from_start(report, correct(report.registers, types, current))


def _from_start(report: CoreReport, address: int | None) -> int | None:
    first = start(report)
    if first is None or not address or address & _ADDRESS_BITS < first:
        return None
    return (address & _ADDRESS_BITS) - first


def _spliced(current: int, recorded: int, width: int) -> int:
    """Put the recorded bits in the pc. Instructions are four bytes, so they begin at bit 2."""
    return current & ~((1 << width) - 1 << 2) | recorded << 2


def _first(registers: dict[str, int], types: list[ErrorType], current: int) -> int | None:
    unit = (types[-1].unit or "").lower()
    if unit in ("ifu", "biu") or unit not in registers:
        return None
    address = _spliced(current, bits(registers[unit], 7, 0), 8)
    return address - 1024 if address > current else address


def _second(registers: dict[str, int], types: list[ErrorType], current: int) -> int | None:
    units = list(_UPPER_PC_BITS)
    ranked = [(e.number // 32, units.index(e.unit)) for e in types if e.unit in units and e.number != _SCALAR_BUS_ERROR]
    if not ranked:
        return None
    unit = units[min(ranked)[1]]
    lower, upper = ("fixp_error0", "fixp_error1") if unit == "FIXP" else (unit.lower(), unit.lower())
    if lower not in registers or upper not in registers:
        return None
    return _spliced(current, bits(registers[upper], *_UPPER_PC_BITS[unit]) << 8 | bits(registers[lower], 7, 0), 16)


def _third(registers: dict[str, int], types: list[ErrorType], current: int) -> int | None:
    unit = (types[0].unit or "").lower()
    if unit not in ("su", "mte", "cube", "l1") or unit not in registers:
        return None  # The vector unit records a whole pc, but the log prints only part of it.
    low = 32 if unit in ("cube", "l1") else 0
    return _spliced(current, bits(registers[unit], low + 15, low), 16)

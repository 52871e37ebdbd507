"""Decode the info register of the unit that failed. The other units' registers hold stale values."""

from msgspec import Struct

from firstfault.platforms.ascend.aicore.errors import ErrorType
from firstfault.platforms.ascend.aicore.report import CoreReport, Generation

_BUS_ERRORS = {
    0: "a read of poisoned data",
    1: "a read beyond L2",
    2: "a bus error on a read",
    3: "a read of an unmapped address",
    5: "a write beyond L2",
    6: "a bus error on a write",
    7: "a write to an unmapped address",
}
# What the copy engine's type field means depends on the error bit.
_COPY_ERRORS = {
    21: {0: "an external address wrapped", 1: "an L1 address wrapped", 2: "an Inf or NaN among the settings"},
    23: _BUS_ERRORS,
    25: {0: "the write wrapped", 1: "no blocks", 2: "a wrong block count", 3: "a bad header", 4: "bad data"},
    34: {0: "the read wrapped", 1: "no blocks"},
    46: {0: "the write wrapped", 1: "no blocks", 2: "too few indices", 3: "a bad index", 4: "bad data"},
}
# For each unit: what its address is, the register bits that hold it, and how many low bits the register drops.
_ADDRESSES = {
    "VEC": ("UB address", 28, 16, 5),
    "MTE": ("on-chip address", 22, 8, 5),
    "IFU": ("fetch address", 47, 2, 2),
    "CUBE": ("on-chip address", 16, 8, 9),
    "CCU": ("on-chip address", 22, 8, 3),
    "BIU": ("address bits", 24, 0, 0),
}


class UnitInfo(Struct, kw_only=True):
    unit: str
    value: int
    address: int | None = None
    details: list[str] = []


def bits(value: int, high: int, low: int) -> int:
    return value >> low & (1 << high - low + 1) - 1


def unit_info(report: CoreReport, error: ErrorType) -> UnitInfo | None:
    """Decode the register of the error's unit, if it was printed."""
    value = report.registers.get("fixp_error0" if error.unit == "FIXP" else (error.unit or "").lower())
    if error.unit is None or value is None:
        return None
    info = UnitInfo(unit=error.unit, value=value)
    if report.generation is Generation.THIRD or error.unit not in _ADDRESSES:
        return info  # Only their pc bits have a published layout.
    if error.unit == "IFU":
        info.details.append(_named(_BUS_ERRORS, bits(value, 50, 48)))
    elif error.unit == "MTE" and error.number in _COPY_ERRORS:
        info.details.append(_named(_COPY_ERRORS[error.number], bits(value, 26, 24)))
    name, high, low, dropped = _ADDRESSES[error.unit]
    info.address = bits(value, high, low) << dropped
    info.details.append(f"{name} {info.address:#x}")
    if error.unit == "VEC":
        info.details.append(f"repeat {bits(value, 15, 8)}")
    return info


def _named(names: dict[int, str], kind: int) -> str:
    return names.get(kind, f"error type {kind}")

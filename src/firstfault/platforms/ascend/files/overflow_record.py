"""The record that overflow detection writes for a task: the payload of an `Opdebug` dump."""

import struct

from msgspec import Struct

from firstfault.platforms.ascend.aicore.registers import bits

_MAGIC = 0x5A5A5A5A
_OLD_SIZE = 2048
_HEADER = struct.Struct("<6I")
# By accelerator: its name, and which 64-bit word after the header is the status.
_ACCELERATORS = {0: ("AI Core", 10), 1: ("vector core", 10), 2: ("AI CPU", 7), 3: ("SDMA", 9)}
_BLOCK_WORD = 9
_CORE_FLAGS = {
    0x8: "negation of the smallest integer",
    0x10: "integer overflow",
    0x20: "floating-point overflow",
    0x80: "a negative number made unsigned",
    0x100: "overflow in a narrowing conversion",
    0x400: "overflow in matrix accumulation",
}
_ATOMIC_ERRORS = ("overflow", "underflow", "NaN in the source", "NaN in the destination", "NaN on both sides")


class Overflow(Struct, kw_only=True):
    unit: str
    stream: int
    task: int
    status: int
    kinds: list[str]
    block: int | None = None


def parse(payload: bytes) -> list[Overflow]:
    """The units whose status is not zero. Raises ValueError for a record of no known layout."""
    if len(payload) >= _HEADER.size and _HEADER.unpack_from(payload)[0] == _MAGIC:
        found = _tagged(payload)
    elif len(payload) == _OLD_SIZE:
        found = _fixed(payload)
    else:
        raise ValueError(f"{len(payload):,} bytes that are in neither known layout")
    return [overflow for overflow in found if overflow.status]


def _tagged(payload: bytes) -> list[Overflow]:
    _, version, valid, accelerator, _, _ = _HEADER.unpack_from(payload)
    if version > 1 or accelerator not in _ACCELERATORS:
        raise ValueError(f"version {version}, accelerator {accelerator}, which is newer than this reader")
    unit, at = _ACCELERATORS[accelerator]
    on_core = accelerator <= 1
    count = at + (4 if on_core and version == 1 else 1)
    if len(payload) < _HEADER.size + 8 * count:
        raise ValueError("a record that is cut off")
    words = struct.unpack_from(f"<{count}Q", payload, _HEADER.size)
    status = next((word for word in words[at:] if word), 0) if valid else 0
    overflow = Overflow(unit=unit, stream=words[1], task=words[2], status=status, kinds=[])
    if on_core:
        overflow.kinds, overflow.block = _core_kinds(status), words[_BLOCK_WORD]
    return [overflow]


def _fixed(payload: bytes) -> list[Overflow]:
    words = struct.unpack("<256Q", payload)
    dha, l2, block, core = words[64], words[96], words[129], words[130]
    return [
        Overflow(unit="AI Core", stream=words[33], task=words[34], status=core, kinds=_core_kinds(core), block=block),
        Overflow(
            unit="DHA atomic add", stream=words[1], task=words[2], status=dha, kinds=_atomic(bits(dha, 15, 8) - 9)
        ),
        Overflow(
            unit="L2 atomic add", stream=words[17], task=words[18], status=l2, kinds=_atomic(bits(l2, 18, 16) - 1)
        ),
    ]


def _core_kinds(status: int) -> list[str]:
    return [kind for flag, kind in _CORE_FLAGS.items() if status & flag]


def _atomic(index: int) -> list[str]:
    return [_ATOMIC_ERRORS[index]] if 0 <= index < len(_ATOMIC_ERRORS) else []

"""Map the GPU's exception codes to causes and to cuda-gdb's names."""

from dataclasses import dataclass

from firstfault.model.cause import Cause

OUT_OF_RANGE, MISALIGNED, WRONG_SPACE, DEVICE_WIDE, ASSERT = 5, 6, 7, 10, 12
UNMAPPED = (10, 14, 30)
BAD_ACCESSES = (*UNMAPPED, OUT_OF_RANGE, MISALIGNED, WRONG_SPACE, 29)
STACK_OVERFLOWS = (9, 33, 35)


@dataclass(frozen=True)
class Meaning:
    cause: Cause
    deed: str  # what the kernel did, for the headline


_ADDRESS, _INSTRUCTION, _OTHER = Cause.ILLEGAL_ADDRESS, Cause.ILLEGAL_INSTRUCTION, Cause.UNKNOWN_DEVICE_ERROR
_MEANINGS = {
    4: Meaning(_INSTRUCTION, "ran an illegal instruction"),
    5: Meaning(_ADDRESS, "went outside its shared or local memory"),
    6: Meaning(Cause.MISALIGNED_ADDRESS, "used a misaligned address"),
    7: Meaning(_ADDRESS, "used an address in the wrong kind of memory for the instruction"),
    8: Meaning(_INSTRUCTION, "jumped to an address that holds no code"),
    9: Meaning(_ADDRESS, "overflowed its stack"),
    10: Meaning(_ADDRESS, "accessed memory outside any buffer"),
    12: Meaning(Cause.DEVICE_ASSERT, "failed an assertion"),
    14: Meaning(_ADDRESS, "accessed memory outside any buffer"),
    17: Meaning(_ADDRESS, "went outside another block's shared memory"),
    18: Meaning(_ADDRESS, "used the shared memory of a block that was not running"),
    19: Meaning(_ADDRESS, "overwrote its own stack"),
    20: Meaning(_ADDRESS, "went outside its tensor memory"),
    21: Meaning(_OTHER, "exited without freeing its tensor memory"),
    22: Meaning(Cause.DRIVER_MISMATCH, "made a call that needs a newer driver"),
    23: Meaning(_INSTRUCTION, "jumped to a misaligned address"),
    24: Meaning(_INSTRUCTION, "ran past the end of the code"),
    25: Meaning(_INSTRUCTION, "ran an instruction with a misaligned register"),
    26: Meaning(_INSTRUCTION, "ran an illegal instruction"),
    27: Meaning(_INSTRUCTION, "ran an instruction with an illegal parameter"),
    28: Meaning(_INSTRUCTION, "used a register that it was not given"),
    29: Meaning(_ADDRESS, "read outside its constant memory"),
    30: Meaning(_ADDRESS, "accessed memory outside any buffer"),
    31: Meaning(_INSTRUCTION, "arrived too often at an mbarrier, or at a locked one"),
    32: Meaning(Cause.MEMORY_HARDWARE, "met an uncorrectable error in its cluster's memory"),
    33: Meaning(_ADDRESS, "overflowed its stack"),
    34: Meaning(_ADDRESS, "used the shared memory of a block that was not running"),
    35: Meaning(_ADDRESS, "overflowed its stack"),
    36: Meaning(_OTHER, "failed in a tensor memory accelerator operation"),
}
_NOT_REPORTED = (0, 0xFFFFFFFF)


def meaning(code: int) -> Meaning:
    if code in _NOT_REPORTED:
        return Meaning(_OTHER, "raised an exception that the driver did not identify")
    return _MEANINGS.get(code, Meaning(_OTHER, f"raised device exception {code}"))


def vendor_code(code: int) -> str | None:
    """As cuda-gdb spells it."""
    return None if code in _NOT_REPORTED else f"CUDA_EXCEPTION_{code}"

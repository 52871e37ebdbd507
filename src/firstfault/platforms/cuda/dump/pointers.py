"""Find which kernel parameter an address was computed from. This needs only the code, not the registers.

The search follows the address's upper half backwards through copies and additions. An index is multiplied or shifted on
its way into an address and a pointer never is, which tells the two apart.
"""

from dataclasses import dataclass

from firstfault.platforms.cuda.dump.access import Access
from firstfault.platforms.cuda.dump.arithmetic import family
from firstfault.platforms.cuda.dump.flow import ENTRY, Flow
from firstfault.platforms.cuda.dump.sass import Instruction, registers
from firstfault.platforms.cuda.dump.values import CONSTANT

_COPIES = frozenset(["MOV", "LDC", "LDCU", "R2UR"])
_INDEX_ARITHMETIC = frozenset(["IMAD", "SHF", "LEA", "S2R", "S2UR", "CS2R", "HFMA2", "PRMT", "F2I", "IABS"])
_DEEPEST = 150


@dataclass(frozen=True)
class PointerSource:
    offsets: frozenset[int] = frozenset()  # in bank 0, of the 64-bit values that were added in
    opaque: bool = False  # something else was added in too, which may have been the pointer


_OPAQUE = PointerSource(opaque=True)


def origin_of(flow: Flow, at: int, access: Access) -> PointerSource:
    if not access.is_wide:
        return PointerSource()
    search = _Search(flow)
    pairs = [term for term in access.terms if access.is_pair(term) or term.startswith("UR")]
    return _sum([search.operand(term, 1, at, 0) for term in pairs]) or PointerSource()


class _Search:
    """Its methods give None for a value that a loop carries round, which adds nothing to what it started from."""

    def __init__(self, flow: Flow) -> None:
        self._flow = flow
        self._found: dict[tuple[int, str], PointerSource | None] = {}

    def operand(self, operand: str, which: int, at: int, depth: int) -> PointerSource | None:
        if constant := CONSTANT.fullmatch(operand):
            if constant[1] != "0x0" or not constant[2].startswith("0x"):
                return _OPAQUE
            upper_half = int(constant[2], 16) + 4 * which
            return PointerSource(frozenset([upper_half - 4])) if upper_half % 8 == 4 else PointerSource()
        name = (registers(operand, which + 1) or ["RZ"])[-1]
        if name.endswith("Z"):
            return PointerSource()
        return _either([self._definition(step, name, depth + 1) for step in sorted(self._flow.definitions(name, at))])

    def _definition(self, at: int, name: str, depth: int) -> PointerSource | None:
        if at == ENTRY or depth > _DEEPEST:
            return _OPAQUE
        if (at, name) not in self._found:
            self._found[at, name] = None
            self._found[at, name] = self._instruction(self._flow.code[at], name, depth)
        return self._found[at, name]

    def _instruction(self, instruction: Instruction, name: str, depth: int) -> PointerSource | None:
        results = [
            each for operand in instruction.operands[: instruction.result_count] for each in registers(operand, 4)
        ]
        if name not in results:
            return _OPAQUE
        terms = _added_terms(instruction)
        if terms is None:
            return PointerSource() if family(instruction) in _INDEX_ARITHMETIC else _OPAQUE
        origins = [self.operand(term, results.index(name), instruction.offset, depth) for term in terms]
        return _either(origins) if family(instruction) == "SEL" else _sum(origins)


def _added_terms(instruction: Instruction) -> list[str] | None:
    kind, sources, modifiers = family(instruction), instruction.sources, instruction.modifiers
    if kind in _COPIES:
        return sources[:1]
    if kind == "IADD3":
        return sources[:3]
    if kind in ("IADD", "VIADD", "SEL"):
        return sources[:2]
    if kind == "IMAD" and "HI" not in modifiers:
        return sources[:3:2] if sources[1:2] == ["0x1"] and "WIDE" not in modifiers else sources[2:3]
    if kind == "LEA" and "HI" in modifiers:
        return sources[1:2]
    return None


def _sum(origins: list[PointerSource | None]) -> PointerSource | None:
    """What is added to a carried value is its stride, whatever it came from."""
    known = [origin for origin in origins if origin is not None]
    if len(known) < len(origins):
        return None
    return PointerSource(
        frozenset().union(*(origin.offsets for origin in known)), any(origin.opaque for origin in known)
    )


def _either(origins: list[PointerSource | None]) -> PointerSource | None:
    """If one path brings a pointer from elsewhere, no parameter can be blamed."""
    known = [origin for origin in origins if origin is not None]
    if any(origin.opaque and not origin.offsets for origin in known):
        return _OPAQUE
    return _sum(list(known)) if known else None

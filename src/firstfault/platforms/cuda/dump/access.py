"""Decode an instruction's memory access, and compute each lane's address."""

import re
from contextlib import suppress
from dataclasses import dataclass

from firstfault.platforms.cuda.dump.arithmetic import WORD, Unknown
from firstfault.platforms.cuda.dump.core import Warp
from firstfault.platforms.cuda.dump.flow import Flow
from firstfault.platforms.cuda.dump.result import AccessKind, LaneAddress, Space
from firstfault.platforms.cuda.dump.sass import Instruction
from firstfault.platforms.cuda.dump.values import Moment, Values

# A space of None is a generic address, whose value says which memory it means.
_ACCESSES: dict[str, tuple[AccessKind, Space | None]] = {
    "LD": ("read", None),
    "LDG": ("read", "global"),
    "LDS": ("read", "shared"),
    "LDSM": ("read", "shared"),
    "LDL": ("read", "local"),
    "LDC": ("read", "constant"),
    "ST": ("write", None),
    "STG": ("write", "global"),
    "STS": ("write", "shared"),
    "STSM": ("write", "shared"),
    "STL": ("write", "local"),
    "ATOM": ("atomic", None),
    "RED": ("atomic", None),
    "ATOMG": ("atomic", "global"),
    "REDG": ("atomic", "global"),
    "ATOMS": ("atomic", "shared"),
}
_COPY_TO_SHARED = "LDGSTS"
_TYPE = re.compile(r"(?:[USF]|BF)?(8|16|32|64|128|256)(?:[xX]([248]))?")
_BRACKETS = re.compile(r"\[([^\]]+)\]$")
_SCALE = re.compile(r"\.X([0-9]+)")
_REJOINING = frozenset(["BSYNC", "WARPSYNC", "BAR"])


@dataclass(frozen=True)
class Access:
    kind: AccessKind
    space: Space | None
    width: int | None
    terms: list[str]  # the registers and the number whose sum is the address

    @property
    def is_wide(self) -> bool:
        return self.space in ("global", None)

    def is_pair(self, term: str) -> bool:
        """Older listings leave the .64 out."""
        others_wide = any(other.endswith(".64") for other in self.terms)
        return self.is_wide and (term.endswith(".64") or (not term.endswith(".U32") and not others_wide))


@dataclass(frozen=True)
class Addresses:
    lanes: list[LaneAddress]
    complete: bool  # they are those of every lane that made the faulting access, so one of them is bad
    repeated: bool  # the instruction is in a loop, and these may be from a later round than the faulting one


def access_of(instruction: Instruction, *, out_of_range: bool) -> Access | None:
    """`out_of_range` says that the bad address was not one of global memory."""
    places = [found[1].split("+") for operand in instruction.operands if (found := _BRACKETS.search(operand))]
    sizes = [size for modifier in instruction.modifiers if (size := _TYPE.fullmatch(modifier))]
    width = int(sizes[0][1]) // 8 * int(sizes[0][2] or 1) if sizes else 4
    if instruction.opcode == _COPY_TO_SHARED and len(places) == 2:
        if out_of_range:
            return Access("write", "shared", width, places[0])
        return Access("read", "global", width, places[1])
    if instruction.opcode not in _ACCESSES or len(places) != 1:
        return None
    kind, space = _ACCESSES[instruction.opcode]
    return Access(kind, space, None if instruction.opcode in ("LDSM", "STSM") else width, places[0])


def lane_addresses(
    flow: Flow, at: int, access: Access, warp: Warp, section_start: int, address_bank: bytes
) -> Addresses:
    """Each lane's address when it last ran the instruction at that offset."""
    stops = {lane.pc - section_start for lane in warp.lanes}
    moments = {stop: _moment(flow, at, stop, together=len(stops) == 1) for stop in stops}
    found, accounted = [], 0
    for lane in warp.lanes:
        if moment := moments[lane.pc - section_start]:
            with suppress(Unknown):
                if (
                    address := _address(flow.code[at], access, Values(flow, warp, lane, address_bank), moment)
                ) is not None:
                    found.append(LaneAddress(lane.thread, address))
                accounted += 1
    repeated = flow.repeats(at)
    parted = any(_parts_lanes(flow.code[step]) for moment in moments.values() if moment for step in moment.since)
    return Addresses(found, accounted == len(warp.lanes) and not parted and not repeated, repeated)


def _moment(flow: Flow, at: int, stop: int, *, together: bool) -> Moment | None:
    """None unless a lane that is stopped there must have run the instruction."""
    if stop == at and not flow.repeats(at):
        return Moment(at, frozenset([at])) if together else None
    since = flow.between(at, stop)
    if since is None:
        return None
    rejoined = any(flow.code[step].opcode in _REJOINING for step in since)
    if (together and not rejoined) or (stop != at and flow.always_precedes(at, stop)):
        return Moment(at, frozenset({at, *since}))
    return None


def _parts_lanes(instruction: Instruction) -> bool:
    """Return whether the warp may have diverged here, and some lanes exited before the dump."""
    return instruction.opcode in ("EXIT", "BRA", "BRX", "CALL", "RET")


def _address(instruction: Instruction, access: Access, values: Values, moment: Moment) -> int | None:
    """None if a predicate kept this lane from the access."""
    conditions = [instruction.guard, *(name for name in instruction.sources if re.fullmatch(r"!?P[0-9]", name))]
    if not all(values.read(condition, 0, moment) for condition in conditions if condition):
        return None
    total = 0
    for term in access.terms:
        if "0x" in term:
            total += int(term, 16)
            continue
        value = values.read(term, 0, moment)
        if access.is_pair(term) or (access.is_wide and term.startswith("UR")):
            value |= values.read(term, 1, moment) << 32
        total += value * (int(scale[1]) if (scale := _SCALE.search(term)) else 1)
    return total & (1 << 64) - 1 if access.is_wide else total & WORD

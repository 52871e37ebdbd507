"""Recover a lane's registers as they were at an instruction, although the warp has run past it.

A register that nothing can have written since then is read from the dump. Any other is computed again, if only one
instruction can have defined it, from that instruction's own operands, in the same way.
"""

import re
from dataclasses import dataclass

from firstfault.platforms.cuda.dump.arithmetic import WORD, Unknown, result
from firstfault.platforms.cuda.dump.core import Lane, Warp
from firstfault.platforms.cuda.dump.flow import ENTRY, Flow
from firstfault.platforms.cuda.dump.sass import registers

CONSTANT = re.compile(r"c\[(0x[0-9a-f]+)\] ?\[(.+)\]")
_NAMED = re.compile(r"(U?[RP])([0-9]+)")
_FIXED = {"RZ": 0, "URZ": 0, "SRZ": 0, "PT": 1, "UPT": 1}
_INDEX = re.compile(r"SR_(TID|CTAID)\.([XYZ])")
_ADDRESS_BANK = 4
_DEEPEST = 16  # definitions behind one another
# Where bank 0 holds the block's size and then the grid's, by where its parameters start.
_SIZES_AT = {0x160: 0, 0x210: 0, 0x380: 0x360}


@dataclass(frozen=True)
class Moment:
    """The point just before an instruction last ran."""

    at: int
    since: frozenset[int]  # what may have run from then until the dump, that instruction included
    depth: int = 0


class Values:
    def __init__(self, flow: Flow, warp: Warp, lane: Lane, address_bank: bytes) -> None:
        self._flow, self._warp, self._lane, self._address_bank = flow, warp, lane, address_bank
        self._known: dict[tuple[str, Moment], int | None] = {}

    def read(self, operand: str, which: int, moment: Moment) -> int:
        """One 32-bit word of an operand, or a predicate as 0 or 1. Raises Unknown."""
        if operand.startswith("!"):
            return 1 - self.read(operand[1:], which, moment)
        if re.fullmatch(r"-?0x[0-9a-f]+", operand):
            return int(operand, 16) >> 32 * which & WORD
        if constant := CONSTANT.fullmatch(operand):
            offset = sum(self.read(term, 0, moment) for term in constant[2].split("+")) & WORD
            return self._constant(int(constant[1], 16), offset + 4 * which)
        if index := _INDEX.fullmatch(operand):
            return (self._lane.thread if index[1] == "TID" else self._warp.block)["XYZ".index(index[2])]
        name = (registers(operand, which + 1) or [operand])[-1]
        return _FIXED[name] if name in _FIXED else self._register(name, moment)

    def _register(self, name: str, moment: Moment) -> int:
        if (name, moment) not in self._known:
            try:
                overwritten = any(self._flow.writes(at, name) for at in moment.since)
                self._known[name, moment] = self._recomputed(name, moment) if overwritten else self._dumped(name)
            except Unknown:
                self._known[name, moment] = None
        if (value := self._known[name, moment]) is None:
            raise Unknown
        return value

    def _dumped(self, name: str) -> int:
        named = _NAMED.fullmatch(name)
        if not named or int(named[2]) >= len(bank := self._lane.registers[named[1]]):
            raise Unknown
        # A warp's lanes share their uniform registers, which those that went another way may have changed.
        if name.startswith("U") and any(lane.pc != self._lane.pc for lane in self._warp.lanes):
            raise Unknown
        return bank[int(named[2])]

    def _recomputed(self, name: str, moment: Moment) -> int:
        definitions = self._flow.definitions(name, moment.at)
        if len(definitions) != 1 or ENTRY in definitions or moment.depth >= _DEEPEST:
            raise Unknown
        (at,) = definitions
        since = moment.since | {at} | (self._flow.between(at, moment.at) or set())
        earlier = Moment(at, since, moment.depth + 1)
        return result(self._flow.code[at], name, lambda operand, which: self.read(operand, which, earlier))

    def _constant(self, bank: int, offset: int) -> int:
        grid = self._warp.grid
        if bank == _ADDRESS_BANK and offset + 4 <= len(self._address_bank):
            return int.from_bytes(self._address_bank[offset : offset + 4], "little")
        if bank != 0 or grid is None or offset % 4:
            raise Unknown
        if 0 <= (position := offset - grid.parameter_base) <= len(grid.parameters) - 4:
            return int.from_bytes(grid.parameters[position : position + 4], "little")
        sizes = (*grid.block_size, *grid.size)
        if grid.parameter_base in _SIZES_AT and 0 <= (position := offset - _SIZES_AT[grid.parameter_base]) < 24:
            return sizes[position // 4]
        raise Unknown

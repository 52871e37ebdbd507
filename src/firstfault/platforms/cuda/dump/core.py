"""Read a core dump's hierarchy: devices, modules, grids, blocks, warps and lanes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from firstfault.model.fault import Dim3
from firstfault.platforms.cuda.dump.cubin import Cubin, Function
from firstfault.platforms.cuda.dump.elf import STRINGS, Bytes, Elf, Indices, Malformed, string_at
from firstfault.platforms.cuda.dump.rows import DumpTable, Section, UnknownLayout


@dataclass(frozen=True)
class Device:
    index: int
    name: str | None
    architecture: int  # 90 for sm_90


@dataclass(frozen=True)
class Grid:
    id: int
    function_handle: int
    entry: int
    module: int
    host_thread: int
    size: Dim3
    block_size: Dim3
    in_clusters: bool
    parameter_base: int  # where the parameters start in constant bank 0
    parameters: bytes
    shared_window: int  # where a generic address means shared memory
    local_window: int


@dataclass(frozen=True)
class Lane:
    thread: Dim3
    pc: int  # of the next instruction to run
    exception: int
    active: bool
    registers: dict[str, list[int]]  # by the prefix of their names: R, P, UR and UP
    return_addresses: list[int]  # innermost first


@dataclass(frozen=True)
class Warp:
    device: Device
    grid: Grid | None
    block: Dim3
    error_pc: int | None
    shared_size: int | None
    lanes: list[Lane]


class Core:
    def __init__(self, elf: Elf) -> None:
        self.elf = elf
        self.devices, self.grids, self.sms = (
            DumpTable(elf, kind) for kind in (Section.DEVICES, Section.GRIDS, Section.SMS)
        )
        if not len(self.devices):
            raise UnknownLayout("it has no table of devices")
        self.blocks, self.warps, self.lanes = (
            DumpTable(elf, kind) for kind in (Section.BLOCKS, Section.WARPS, Section.LANES)
        )
        self.device_of_grid = self.grids.parents(self.devices)
        self.device_of_sm = self.sms.parents(self.devices)
        self.sm_of_block = self.blocks.parents(self.sms)
        self.block_of_warp = self.warps.parents(self.blocks)
        self.warp_of_lane = self.lanes.parents(self.warps)
        self._links = np.ascontiguousarray(elf.sections["link"])
        self._children: dict[int, Indices] = {}
        self._cubins: dict[int, Cubin | None] = {}

    @property
    def time(self) -> int | None:
        metadata = DumpTable(self.elf, Section.METADATA)
        return (metadata.value(0, "time") or None) if len(metadata) else None

    def string(self, offset: int) -> str | None:
        return (string_at(self._strings, offset) or None) if offset else None

    @cached_property
    def _strings(self) -> bytes:
        tables = [int(index) for index in self.elf.of_type(STRINGS) if index != self.elf.names_index]
        return self.elf.content(tables[0]).tobytes() if tables else b""

    def device(self, row: int) -> Device:
        index, name, major, minor = (self.devices.value(row, field) for field in ("id", "name", "major", "minor"))
        return Device(index, self.string(name), major * 10 + minor)

    @cached_property
    def grid_of_block(self) -> Indices:
        """Each block's row of grids, or -1. Grid ids repeat from one device to the next."""
        keys = zip(self.device_of_grid.tolist(), self.grids.column("id").tolist(), strict=True)
        rows = {key: row for row, key in enumerate(keys)}
        wanted = zip(self.device_of_sm[self.sm_of_block].tolist(), self.blocks.column("grid").tolist(), strict=True)
        return np.array([rows.get(key, -1) for key in wanted], np.intp)

    def grid(self, row: int) -> Grid:
        grids, contexts = self.grids, DumpTable(self.elf, Section.CONTEXTS)
        context = np.flatnonzero(contexts.column("id") == grids.value(row, "context"))[:1]
        return Grid(
            id=grids.value(row, "id"),
            function_handle=grids.value(row, "function"),
            entry=grids.value(row, "entry"),
            module=grids.value(row, "module"),
            host_thread=grids.value(row, "host_thread"),
            size=grids.triple(row, "grid_size"),
            block_size=grids.triple(row, "block_size"),
            in_clusters=max(grids.triple(row, "cluster_size")) > 1,
            parameter_base=grids.value(row, "parameter_base"),
            parameters=self._attached(grids, row, Section.PARAMETERS).tobytes(),
            shared_window=int(contexts.column("shared_window", context).sum()),
            local_window=int(contexts.column("local_window", context).sum()),
        )

    def warp(self, row: int) -> Warp:
        block = int(self.block_of_warp[row])
        grid = int(self.grid_of_block[block])
        uniform = {
            "UR": self._words(self.warps, row, Section.UNIFORM_REGISTERS),
            "UP": self._words(self.warps, row, Section.UNIFORM_PREDICATES),
        }
        active = self.warps.value(row, "active_lanes")
        return Warp(
            device=self.device(int(self.device_of_sm[self.sm_of_block[block]])),
            grid=self.grid(grid) if grid >= 0 else None,
            block=self.blocks.triple(block, "index"),
            error_pc=self.warps.value(row, "error_pc") if self.warps.value(row, "has_error_pc") else None,
            shared_size=self.warps.value(row, "shared_size") or None,
            lanes=[self._lane(int(lane), active, uniform) for lane in np.flatnonzero(self.warp_of_lane == row)[:32]],
        )

    def _lane(self, row: int, active_lanes: int, uniform: dict[str, list[int]]) -> Lane:
        lanes = self.lanes
        own = {"R": self._words(lanes, row, Section.REGISTERS), "P": self._words(lanes, row, Section.PREDICATES)}
        calls = DumpTable(self.elf, Section.CALL_STACK, self._sections_of(lanes, row, Section.CALL_STACK))
        return Lane(
            thread=lanes.triple(row, "thread"),
            pc=lanes.value(row, "pc"),
            exception=lanes.value(row, "exception"),
            active=bool(active_lanes >> lanes.value(row, "number") & 1),
            registers=own | uniform,
            return_addresses=calls.column("return_address")[np.argsort(calls.column("level"))].tolist(),
        )

    def function_at(self, address: int, grid: Grid | None) -> Function | None:
        """Looks in the grid's own module first, which nearly always spares opening the hundreds of others."""
        modules = DumpTable(self.elf, Section.MODULES)
        own = np.flatnonzero(modules.column("handle") == grid.module) if grid else np.zeros(0, np.intp)
        likely = [image for row in own for image in self._sections_of(modules, int(row), Section.IMAGE)]
        for image in map(int, [*likely, *self.elf.of_type(Section.IMAGE)]):
            try:
                if image not in self._cubins:
                    self._cubins[image] = Cubin(self.elf.content(image))
                if (cubin := self._cubins[image]) and (function := cubin.function_at(address)):
                    return function
            except Malformed:  # one unreadable module costs only its own names
                self._cubins[image] = None
        return None

    def _sections_of(self, table: DumpTable, row: int, kind: Section) -> Indices:
        section, row_in_section = table.place(row)
        if section not in self._children:
            self._children[section] = np.flatnonzero(self._links == section)
        children = self._children[section]
        matching = (self.elf.types[children] == kind) & (self.elf.sections["info"][children] == row_in_section)
        found: Indices = children[matching]
        return found

    def _attached(self, table: DumpTable, row: int, kind: Section) -> Bytes:
        sections = self._sections_of(table, row, kind)
        return self.elf.content(int(sections[0])) if len(sections) else np.zeros(0, np.uint8)

    def _words(self, table: DumpTable, row: int, kind: Section) -> list[int]:
        content = self._attached(table, row, kind)
        words: list[int] = np.frombuffer(content.data, "<u4", len(content) // 4).tolist()
        return words

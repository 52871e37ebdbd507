"""Describe a bad memory access: its kind, its address, its thread, and the argument that it came from."""

from dataclasses import dataclass

from firstfault.model.cause import Certainty
from firstfault.model.fault import Note
from firstfault.model.label import Label
from firstfault.model.wording import counted, rounded_size, triple
from firstfault.platforms.cuda.dump import exceptions
from firstfault.platforms.cuda.dump.access import Access, Addresses, access_of, lane_addresses
from firstfault.platforms.cuda.dump.arguments import declared_types, looks_like_address
from firstfault.platforms.cuda.dump.core import Grid, Warp
from firstfault.platforms.cuda.dump.place import CodeAddress
from firstfault.platforms.cuda.dump.pointers import PointerSource, origin_of
from firstfault.platforms.cuda.dump.result import DumpDiagnosis, IsValid, LaneAddress, Space

_VERBS = {"read": "read", "write": "wrote", "atomic": "did an atomic update"}
_NOUNS = {"read": "read", "write": "write", "atomic": "atomic update"}
_PAGE = 4096  # the smallest unit in which memory is mapped
_NULL_REGION = 1 << 16  # Linux maps nothing below this
_WINDOW = 1 << 24  # the size of the generic addresses' windows on shared and local memory
_FIRST_WITH_RESERVED_PREFIX, _RESERVED_SHARED = 90, 1024  # the system's part of a block's shared memory comes first
_FAR = 1 << 26  # from the rest of a warp's addresses


@dataclass(frozen=True)
class _Pointer:
    name: str
    value: int


def explain_access(
    diagnosis: DumpDiagnosis, place: CodeAddress, code: int, warp: Warp | None, is_valid: IsValid | None
) -> None:
    flow, instruction, function = place.flow, place.instruction, place.function
    access = instruction and access_of(instruction, out_of_range=code == exceptions.OUT_OF_RANGE)
    if not (flow and access and function):
        return
    found = Addresses([], complete=False, repeated=False)
    if warp:
        found = lane_addresses(flow, place.offset, access, warp, function.section_start, function.cubin.address_bank)
    space = access.space or _generic_space(found, code, place.grid)
    diagnosis.space, diagnosis.access, diagnosis.width = space, access.kind, access.width
    diagnosis.addresses = found.lanes
    if place.grid and space == "global":
        origin = origin_of(flow, place.offset, access)
        diagnosis.pointer_parameters = _pointer_parameters(origin, place.grid, diagnosis)
    pointer = _only_pointer(diagnosis)

    bad = _bad_lanes(found, code, space, access, warp, is_valid)
    fault = diagnosis.event.fault
    if bad:
        fault.thread = bad[0].thread
        fault.address = bad[0].address if access.is_wide else None
    is_null = (pointer is not None and pointer.value == 0) or (bool(bad) and bad[0].address < _NULL_REGION)
    if deed := _deed(code, access, space, is_null=is_null):
        fault.summary = f"{place.name} {deed}"
    if space == "shared" and warp and code == exceptions.OUT_OF_RANGE:
        text = _shared_text(bad, warp)
    else:
        text = _address_text(bad, found, access, pointer, misaligned=code == exceptions.MISALIGNED)
    if text:
        later = "; the loop may have gone on since its first bad access" if found.repeated and bad else ""
        diagnosis.event.evidence.insert(0, Note(text + later, Label.ADDRESS, Certainty.INFERRED))


def _generic_space(found: Addresses, code: int, grid: Grid | None) -> Space | None:
    if code in exceptions.UNMAPPED:
        return "global"
    if not (grid and found.lanes):
        return None
    windows: dict[Space, int] = {"shared": grid.shared_window, "local": grid.local_window}
    spaces: set[Space] = {
        next((space for space, start in windows.items() if 0 <= lane.address - start < _WINDOW), "global")
        for lane in found.lanes
    }
    return spaces.pop() if len(spaces) == 1 else None


def _word(parameters: bytes, offset: int) -> int:
    return int.from_bytes(parameters[offset : offset + 8], "little")


def _pointer_parameters(origin: PointerSource, grid: Grid, diagnosis: DumpDiagnosis) -> list[int]:
    """A 64-bit count of bytes is added to an address just as a pointer is, so types and values must decide."""
    offsets = sorted(offset - grid.parameter_base for offset in origin.offsets)
    offsets = [offset for offset in offsets if 0 <= offset <= len(grid.parameters) - 8]
    layout = diagnosis.layout
    types = dict(zip((each.offset for each in layout), declared_types(diagnosis.symbol, layout), strict=True))
    if declared := [offset for offset in offsets if (types.get(offset) or "").endswith("*")]:
        return declared
    offsets = [offset for offset in offsets if not (types.get(offset) or "").endswith("long")]
    addresses = [offset for offset in offsets if looks_like_address(_word(grid.parameters, offset))]
    return addresses or ([] if origin.opaque else offsets)


def _only_pointer(diagnosis: DumpDiagnosis) -> _Pointer | None:
    if len(diagnosis.pointer_parameters) != 1:
        return None
    (offset,) = diagnosis.pointer_parameters
    for index, each in enumerate(diagnosis.layout):
        if 0 <= (within := offset - each.offset) < each.size:
            name = f"argument {index}" if each.size == 8 else f"the pointer at byte {within} of argument {index}"
            return _Pointer(name, _word(diagnosis.parameters, offset))
    return None


def _bad_lanes(
    found: Addresses, code: int, space: Space | None, access: Access, warp: Warp | None, is_valid: IsValid | None
) -> list[LaneAddress]:
    """The lanes that are known to have faulted. The device marks the whole warp, so the addresses must tell."""
    lanes, bad = found.lanes, []
    if code == exceptions.MISALIGNED and access.width:
        bad = [lane for lane in lanes if lane.address % access.width]
    elif code == exceptions.OUT_OF_RANGE and space == "shared" and warp and warp.shared_size:
        bad = [lane for lane in lanes if not 0 <= _shared_offset(lane.address, warp) < _shared_size(warp)]
    elif code in exceptions.UNMAPPED and space == "global":
        bad = [lane for lane in lanes if lane.address < _NULL_REGION or lane.address >> 57]
        bad = bad or [lane for lane in lanes if is_valid and not is_valid(lane.address)]
    alike = len({lane.address // (_PAGE if code in exceptions.UNMAPPED else 1) for lane in lanes}) == 1
    return bad or (lanes if found.complete and alike else [])


def _deed(code: int, access: Access, space: Space | None, *, is_null: bool) -> str | None:
    verb = _VERBS[access.kind]
    if code == exceptions.MISALIGNED:
        size = f"{access.width}-byte " if access.width else ""
        return f"made a misaligned {size}{_NOUNS[access.kind]}" + (f" in {space} memory" if space == "shared" else "")
    # A wild global address can land in the window on shared or local memory.
    if space == "global" and (code in exceptions.UNMAPPED or (code == exceptions.WRONG_SPACE and access.space)):
        return f"{verb} through a null pointer" if is_null else f"{verb} outside any buffer"
    places = {"shared": "its block's shared memory", "local": "its thread's stack", "constant": "its constant memory"}
    return f"{verb} outside {places[space]}" if space in places and code != exceptions.WRONG_SPACE else None


def _reserved(warp: Warp) -> int:
    return _RESERVED_SHARED if warp.device.architecture >= _FIRST_WITH_RESERVED_PREFIX else 0


def _shared_size(warp: Warp) -> int:
    return max((warp.shared_size or 0) - _reserved(warp), 0)


def _shared_offset(address: int, warp: Warp) -> int:
    """In a cluster, the top byte says which block's memory is meant."""
    bits = 24 if warp.grid and warp.grid.in_clusters else 32
    half = 1 << bits - 1
    return (address + half) % (2 * half) - half - _reserved(warp)


def _shared_text(bad: list[LaneAddress], warp: Warp) -> str | None:
    if warp.shared_size is None:
        return None
    size = f"the block has {counted(_shared_size(warp), 'byte')} of shared memory"
    return f"byte {_shared_offset(bad[0].address, warp):,}, but {size}" if bad else size


def _address_text(
    bad: list[LaneAddress], found: Addresses, access: Access, pointer: _Pointer | None, *, misaligned: bool
) -> str | None:
    if bad:
        address = bad[0].address
        text = f"{address:#x}" + (f", {_relative(address, pointer)}" if pointer else "")
        if misaligned and access.width:
            text += f", is {counted(address % access.width, 'byte')} past a multiple of {access.width}"
        return text + (f"; {counted(len(bad) - 1, 'other thread')} of the warp did likewise" if bad[1:] else "")
    if len(strays := _strays(found.lanes)) == 1:
        where = _relative(strays[0].address, pointer) if pointer else f"at {strays[0].address:#x}"
        return f"probably that of thread {triple(strays[0].thread)}, {where}, far from those of the rest of its warp"
    if pointer:
        return f"computed from {pointer.name}, which is {hex(pointer.value) if pointer.value else 'null'}"
    return None


def _strays(lanes: list[LaneAddress]) -> list[LaneAddress]:
    if len(lanes) < 3:
        return []
    middle = sorted(lane.address for lane in lanes)[len(lanes) // 2]
    return [lane for lane in lanes if abs(lane.address - middle) > _FAR]


def _relative(address: int, pointer: _Pointer) -> str:
    distance = (address - pointer.value + (1 << 63)) % (1 << 64) - (1 << 63)
    name = pointer.name + ("" if pointer.value else ", which is null")
    if distance == 0:
        return f"the value of {name}"
    return f"{rounded_size(abs(distance))} {'past' if distance > 0 else 'before'} {name}"

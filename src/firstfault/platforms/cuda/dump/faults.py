"""Diagnose a core dump that holds a GPU exception."""

import numpy as np

from firstfault.model.cause import Cause, Certainty
from firstfault.model.fault import Note, Step
from firstfault.model.wording import counted
from firstfault.platforms.cuda.dump import exceptions
from firstfault.platforms.cuda.dump.assertion import explain_assertion
from firstfault.platforms.cuda.dump.bad_access import explain_access
from firstfault.platforms.cuda.dump.core import Core, Warp
from firstfault.platforms.cuda.dump.elf import Indices
from firstfault.platforms.cuda.dump.place import CodeAddress
from firstfault.platforms.cuda.dump.result import DumpDiagnosis, IsValid
from firstfault.platforms.cuda.dump.sass import INSTRUCTION_SIZE

_TRAPPED = "stopped itself with a trap, as __trap() does"
_RAISE_STACK = Step("Recurse less deeply, or raise the limit with cudaDeviceSetLimit(cudaLimitStackSize, bytes)")


def diagnose_fault(core: Core, is_valid: IsValid | None) -> DumpDiagnosis | None:
    """None if nothing faulted."""
    faulted = core.warps.column("has_error_pc") != 0
    if not faulted.any():
        faulted[core.warp_of_lane[core.lanes.column("exception") != 0]] = True
    if faulted.any():
        return _in_warps(core, np.flatnonzero(faulted), is_valid)
    sms = np.flatnonzero((core.sms.column("exception") != 0) | (core.sms.column("has_error_pc") != 0))
    if len(sms):
        return _after_exit(core, int(sms[0]), is_valid)
    trapped = np.flatnonzero(core.warps.column("trapped") != 0)
    return _at_trap(core, trapped) if len(trapped) else None


def _lowest(core: Core, rows: Indices) -> int:
    """The dump has no order of faults. The lowest block is the likeliest to be first, and is the same on every run."""
    blocks = core.block_of_warp[rows]
    return int(rows[np.lexsort([core.blocks.column("index", blocks, axis) for axis in range(3)])[0]])


def _at_trap(core: Core, rows: Indices) -> DumpDiagnosis:
    """A trap raises no exception. Its warp is shown as at a breakpoint, with the lanes that ran it just past it."""
    warp = core.warp(_lowest(core, rows))
    lane = next((lane for lane in warp.lanes if lane.active), None)
    pc = max(lane.pc - INSTRUCTION_SIZE, 0) if lane else None
    place = CodeAddress(core, warp.device, warp.grid, pc, lane.return_addresses if lane else [])
    diagnosis = place.diagnosis(Cause.DEVICE_ASSERT, _TRAPPED)
    diagnosis.event.fault.block, diagnosis.event.fault.thread = warp.block, lane.thread if lane else None
    if len(rows) > 1:
        diagnosis.event.evidence.append(Note(f"{len(rows):,} warps reached a trap", "extent"))
    return diagnosis


def _in_warps(core: Core, rows: Indices, is_valid: IsValid | None) -> DumpDiagnosis:
    blocks, row = core.block_of_warp[rows], _lowest(core, rows)
    warp, sm = core.warp(row), int(core.sm_of_block[core.block_of_warp[row]])
    lanes = [lane for lane in warp.lanes if lane.exception] or [lane for lane in warp.lanes if lane.active]
    code = (lanes[0].exception if lanes else 0) or core.sms.value(sm, "exception")
    pc = warp.error_pc
    if code == exceptions.ASSERT and lanes:
        pc = max(lanes[0].pc - INSTRUCTION_SIZE, 0)  # the lane is shown as about to return from its call to the driver
    place = CodeAddress(core, warp.device, warp.grid, pc, lanes[0].return_addresses if lanes else [])
    diagnosis = _diagnosis(place, code, sm, warp, is_valid)
    fault, evidence = diagnosis.event.fault, diagnosis.event.evidence
    if code != exceptions.DEVICE_WIDE or pc is not None:
        fault.block = warp.block
    if code == exceptions.ASSERT and lanes:
        explain_assertion(diagnosis, place, warp, lanes[0])
    if pc is None:
        evidence.append(Note("the device did not record which instruction faulted", "instruction"))
    if len(rows) > 1:
        places = len(set(core.warps.column("error_pc", rows).tolist()))
        spread = f"{counted(len(rows), 'warp')} in {counted(len(set(blocks.tolist())), 'block')} faulted"
        spread += f", at {places} different instructions" if places > 1 else ""
        evidence.append(Note(f"{spread}; the dump doesn't say which was first", "extent"))
    return diagnosis


def _after_exit(core: Core, sm: int, is_valid: IsValid | None) -> DumpDiagnosis:
    """Diagnose a fault whose warp had already exited, from the error that its SM recorded."""
    device_row = int(core.device_of_sm[sm])
    device = core.device(device_row)
    pc = core.sms.value(sm, "error_pc") if core.sms.value(sm, "has_error_pc") else None
    grids = [core.grid(int(row)) for row in np.flatnonzero(core.device_of_grid == device_row)]
    grids = [grid for grid in grids if not CodeAddress(core, device, grid, grid.entry).is_recorders]
    if kernel := CodeAddress(core, device, None, pc).kernel:
        grids = [grid for grid in grids if grid.entry == kernel.start]
    place = CodeAddress(core, device, grids[0] if len(grids) == 1 else None, pc)
    diagnosis = _diagnosis(place, core.sms.value(sm, "exception"), sm, None, is_valid)
    evidence = diagnosis.event.evidence
    evidence.append(Note("the faulting warp had exited before the dump, so its block and thread are lost", "thread"))
    if place.grid and not kernel:
        evidence.append(Note(f"{place.name} is named as the only kernel in the dump", "kernel", Certainty.INFERRED))
    return diagnosis


def _diagnosis(place: CodeAddress, code: int, sm: int, warp: Warp | None, is_valid: IsValid | None) -> DumpDiagnosis:
    meaning = exceptions.meaning(code)
    diagnosis = place.diagnosis(meaning.cause, meaning.deed)
    event = diagnosis.event
    event.fault.code = exceptions.vendor_code(code)
    if place.instruction and place.instruction.mnemonic == "BPT.TRAP":
        event.fault.summary = f"{place.name} {_TRAPPED}"
    elif code in exceptions.STACK_OVERFLOWS:
        event.next_steps.append(_RAISE_STACK)
    elif code in exceptions.BAD_ACCESSES:
        explain_access(diagnosis, place, code, warp, is_valid)
    if message := place.core.string(place.core.sms.value(sm, "message")):
        event.evidence.append(Note(message, "driver"))
    return diagnosis

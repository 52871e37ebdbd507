"""Locate the failing instruction in the disassembly, the CCE source and the operator's Python."""

from pathlib import Path

from firstfault.model.fault import Fault, ListedInstruction, Listing, Location
from firstfault.platforms.ascend.aicore import pc
from firstfault.platforms.ascend.aicore.report import CoreReport
from firstfault.platforms.ascend.analysis import operands
from firstfault.platforms.ascend.analysis.inquiry import KERNEL_META, Inquiry
from firstfault.platforms.ascend.bundle import stems
from firstfault.platforms.ascend.files import cce, disassembly, kernel_meta
from firstfault.platforms.ascend.files.disassembly import Excerpt

_SHOWN = range(-5 * 4, 3 * 4)  # bytes from the failing instruction
_DISASSEMBLE = "give KERNEL.o.txt, made by `cce-objdump -d --line-numbers KERNEL.o`"


def run(inquiry: Inquiry) -> None:
    core, incident = inquiry.core, inquiry.incident
    if core is None:
        return
    inquiry.fault.source = inquiry.fault.source or incident.printed_source
    inquiry.fault.pc_offset = reported = pc.offset(core)
    if core.registers.get("current") == 0:
        inquiry.infer("pc", "the current pc is 0, as when something has written over the kernel's code")
    elif reported is None:
        inquiry.lacks("the instruction", "give a core's line with both 'pc start' and 'current'")
    if reported is None:
        return
    corrected = pc.corrected_offset(core) if incident.printed_offset is None else incident.printed_offset
    path = inquiry.kernel_file(".o.txt")
    found = None if path is None or corrected is None else _excerpt(inquiry, path, corrected)
    if path and found is None and (found := _excerpt(inquiry, path, reported)):
        corrected = None  # It lies outside the kernel, so the register held no pc.
    _describe_pc(inquiry, core, reported, corrected)
    if path is None:
        inquiry.lacks("the instruction and its source line", _DISASSEMBLE)
    elif found is None:
        inquiry.lacks("the instruction", f"{inquiry.bundle.name(path)} does not hold it; give the build that ran")
    else:
        _describe_instruction(inquiry, path, found)


def _excerpt(inquiry: Inquiry, path: Path, offset: int) -> Excerpt | None:
    symbols = stems(inquiry.incident.kernel, inquiry.incident.tiling_key)
    return inquiry.read(path, lambda path: disassembly.excerpt(path, symbols, offset))


def _describe_pc(inquiry: Inquiry, core: CoreReport, reported: int, corrected: int | None) -> None:
    text = f"current {core.registers['current']:#x} is +{reported:#x}"
    if corrected is None:
        inquiry.note("pc", f"{text}; the failing instruction is there or shortly before")
    elif inquiry.incident.printed_offset is not None:
        inquiry.note("pc", f"{text}; the runtime corrects it to +{corrected:#x}")
    else:
        inquiry.infer("pc", f"{text}; the failing unit's own pc bits correct it to +{corrected:#x}")


def _describe_instruction(inquiry: Inquiry, path: Path, found: Excerpt) -> None:
    failing = found.failing
    inquiry.fault.instruction = failing.text
    text = f"at {failing.address:#x} in {inquiry.bundle.name(path)}"
    if failing.text is None:
        inquiry.note("instruction", f"{text}, where the toolkit withholds its text")
    else:
        if effect := disassembly.memory_effect(failing.text, _scalar_registers(inquiry)):
            text += f"; it {effect}"
        shown = [each for each in found.around if each.address - failing.address in _SHOWN]
        lines = [f"{'>' if each is failing else ' '} {each.address:6x}: {each.text or '?'}" for each in shown]
        inquiry.note("instruction", text, lines)
    if failing.source and failing.source.file and failing.source.line:
        _describe_source(inquiry, failing.source.file, failing.source.line)
    else:
        inquiry.lacks("the source line", "build the kernel with line tables: op_debug_config=ccec_g")
    if failing.text:
        _list_instructions(inquiry.fault, found)


def _list_instructions(fault: Fault, found: Excerpt) -> None:
    listing = fault.listing = fault.listing or Listing()
    listing.faulting = found.failing.address - found.start
    file = found.failing.source.file if found.failing.source and listing.source else None
    for each in found.around:
        line = each.source.line if each.source and each.source.file == file else None
        listing.instructions.append(ListedInstruction(each.address - found.start, each.text or "?", line))


def _scalar_registers(inquiry: Inquiry) -> dict[str, int]:
    box, core = inquiry.incident.black_box, inquiry.core
    return next((state.registers for state in box.cores if state.core == core.core), {}) if box and core else {}


def _describe_source(inquiry: Inquiry, file: str, line: int) -> None:
    path = inquiry.kernel_file(".cce") if file.endswith(".cce") else None
    known = {} if inquiry.fault.block is None else {"block_idx": inquiry.fault.block[0]}
    known |= {} if inquiry.incident.block_dim is None else {"block_num": inquiry.incident.block_dim}
    source = inquiry.read(path, lambda path: cce.Source(path, line, known))
    place = Location(inquiry.bundle.name(path) if path else file, line, source.text if source else None)
    python = inquiry.read(inquiry.kernel_file("_loc.json"), lambda path: kernel_meta.python_line(path, line))
    if python or inquiry.fault.source:
        inquiry.note("CCE line", f"{place}   {place.text or ''}".strip())
    inquiry.fault.source = inquiry.fault.source or python or place
    if source:
        inquiry.fault.device_name = source.chip
        if inquiry.fault.source is place:
            inquiry.fault.listing = Listing(source=source.around)
        operands.run(inquiry, source)
    elif file.endswith(".cce"):
        inquiry.lacks("the failing call's operands", KERNEL_META)
    if python is None and file.endswith(".cce"):
        inquiry.lacks("the operator's Python line", KERNEL_META)

"""Map a pc to its kernel, instruction and source line, for both faults and hangs."""

from dataclasses import dataclass, field
from functools import cached_property

from firstfault.model.cause import Cause
from firstfault.model.event import Event
from firstfault.model.fault import Fault, Launch, ListedInstruction, Listing, Location, Note, Step
from firstfault.model.label import Label
from firstfault.model.wording import triple
from firstfault.platforms.cuda.demangle import demangle, short_name
from firstfault.platforms.cuda.dump.arguments import describe_arguments
from firstfault.platforms.cuda.dump.core import Core, Device, Grid
from firstfault.platforms.cuda.dump.cubin import Function
from firstfault.platforms.cuda.dump.flow import Flow
from firstfault.platforms.cuda.dump.opcodes import opcode_name
from firstfault.platforms.cuda.dump.result import DumpDiagnosis
from firstfault.platforms.cuda.dump.sass import INSTRUCTION_SIZE, Instruction, NoDisassembly
from firstfault.platforms.cuda.dump.sources import lines_around, located, users_frame
from firstfault.platforms.cuda.tools import INSTALL_COMMAND

_MOST_ARGUMENTS_SHOWN = 12
_MOST_CALLERS = 16
_LISTED_AROUND = 8  # instructions
ADD_LINES = Step(
    "Build this kernel with line information, which doesn't slow it: -lineinfo for nvcc, NVRTC, CuPy and PyTorch "
    "extensions, or lineinfo=True in Numba"
)


@dataclass
class CodeAddress:
    core: Core
    device: Device
    grid: Grid | None
    pc: int | None
    return_addresses: list[int] = field(default_factory=list)

    @cached_property
    def function(self) -> Function | None:
        return None if self.pc is None else self.core.function_at(self.pc, self.grid)

    @cached_property
    def kernel(self) -> Function | None:
        if self.grid:
            return self.core.function_at(self.grid.entry, self.grid)
        return self.function and self.core.function_at(self.function.section_start, None)

    @property
    def name(self) -> str:
        return short_name(self.kernel.symbol) if self.kernel else "a kernel"

    @property
    def is_recorders(self) -> bool:
        """Whether the kernel is one that the recorder launched: a fence, or a check of guards."""
        return self.name.startswith("firstfault_")

    @property
    def offset(self) -> int:
        """Within the function's section."""
        return self.pc - self.function.section_start if self.function and self.pc is not None else -1

    @property
    def _disassembly(self) -> Flow | NoDisassembly | None:
        return self.function.cubin.disassembly(self.function.section) if self.function else None

    @property
    def flow(self) -> Flow | None:
        return self._disassembly if isinstance(self._disassembly, Flow) else None

    @property
    def instruction(self) -> Instruction | None:
        return self.flow.code.get(self.offset) if self.flow else None

    @property
    def _opcode(self) -> str | None:
        if not self.function:
            return None
        code = self.function.cubin.elf.content(self.function.section)[self.offset :]
        return opcode_name(code[:INSTRUCTION_SIZE].tobytes(), self.function.cubin.architecture)

    @cached_property
    def frames(self) -> list[Location]:
        """Innermost first, through inlining and then through calls."""
        calls = [address - INSTRUCTION_SIZE for address in self.return_addresses[:_MOST_CALLERS]]
        return [
            located(frame)
            for address in ([] if self.pc is None else [self.pc, *calls])
            if address > 0 and (function := self.core.function_at(address, self.grid))
            for frame in function.frames(address)
        ]

    def diagnosis(self, cause: Cause, deed: str) -> DumpDiagnosis:
        """All that the place alone says. The caller adds what happened there."""
        kernel, function = self.kernel, self.function
        in_kernel = kernel and function and kernel.section_start == function.section_start
        fault = Fault(
            cause=cause,
            summary=f"{self.name} {deed}",
            device=self.device.index,
            device_name=self.device.name,
            kernel=demangle(kernel.symbol) if kernel else None,
            pc_offset=self.offset if in_kernel else None,
            instruction=str(self.instruction) if self.instruction else self._opcode,
            source=users_frame(self.frames),
        )
        fault.listing = self._listing(fault.source)
        event = Event(fault=fault, time=self.core.time, evidence=self._context(fault.source))
        diagnosis = DumpDiagnosis(event=event, symbol=kernel.symbol if kernel else None)
        if self.grid:
            self._add_launch(diagnosis, self.grid)
        if function and not self.frames:
            event.next_steps.append(ADD_LINES)
        if isinstance(failure := self._disassembly, NoDisassembly):
            diagnosis.not_checked.append(f"the instruction's operands and address ({failure})")
            if failure.installable:
                event.next_steps.append(Step("Install NVIDIA's disassembler to see the instruction", INSTALL_COMMAND))
        return diagnosis

    def _listing(self, source: Location | None) -> Listing | None:
        listing = Listing(source=lines_around(source) if source else {})
        if self.flow and self.function and self.instruction:
            listing.faulting, reach = self.offset, _LISTED_AROUND * INSTRUCTION_SIZE
            for offset in range(self.offset - reach, self.offset + reach + 1, INSTRUCTION_SIZE):
                if (instruction := self.flow.code.get(offset)) and instruction.opcode != "NOP":
                    frames = self.function.frames(self.function.section_start + offset)
                    line = next((frame.line for frame in frames if source and frame.file.path == source.file), None)
                    listing.instructions.append(ListedInstruction(offset, str(instruction), line))
        return listing if listing.source or listing.instructions else None

    def _context(self, source: Location | None) -> list[Note]:
        notes = []
        if self.pc is not None and self.function and self.kernel and self.function.start != self.kernel.start:
            where = f"{short_name(self.function.symbol)}+{self.pc - self.function.start:#x}"
            notes.append(Note(f"in {where}, which {self.name} called", "function"))
        if source and (callers := self.frames[self.frames.index(source) + 1 :]):
            notes.append(Note(", from ".join(map(str, dict.fromkeys(callers))), "called from"))
        return notes

    def _add_launch(self, diagnosis: DumpDiagnosis, grid: Grid) -> None:
        diagnosis.function_handle, diagnosis.host_thread = grid.function_handle, grid.host_thread
        diagnosis.grid_id, diagnosis.parameters = grid.id, grid.parameters
        diagnosis.layout = self.kernel.parameters() if self.kernel else []
        arguments = describe_arguments(diagnosis.symbol, diagnosis.layout, grid.parameters)
        diagnosis.event.fault.launch = Launch(grid=grid.size, block=grid.block_size, arguments=arguments)
        values = [argument.value for argument in arguments[:_MOST_ARGUMENTS_SHOWN]]
        if len(arguments) > _MOST_ARGUMENTS_SHOWN:
            values.append("...")
        call = f"{self.name}<<<{triple(grid.size)}, {triple(grid.block_size)}>>>({', '.join(values)})"
        diagnosis.event.evidence.append(Note(call, Label.LAUNCH))

"""Resolve a launch's pointer arguments to live, freed, null or host memory, to explain a bad access."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence

from msgspec import Struct

from firstfault.model.cause import Cause, Certainty
from firstfault.model.event import Event
from firstfault.model.fault import Buffer, Location, Note, Step
from firstfault.model.label import Label
from firstfault.model.tag import Tag
from firstfault.model.wording import counted, rounded_size, wrap_hint
from firstfault.platforms.cuda.dump import DumpDiagnosis
from firstfault.platforms.cuda.dump.arguments import looks_like_address
from firstfault.platforms.cuda.recording.arguments import words
from firstfault.platforms.cuda.recording.process import KernelRun, Process
from firstfault.runfolder.recording import Allocation

_GPU_PAGE = 2 << 20  # an access past a buffer faults only beyond the page in which it ends
_WRITABLE_MAPPING = re.compile(r"^([0-9a-f]+)-([0-9a-f]+) rw(?!.* /dev/)", re.MULTILINE)
_POOLING_LIBRARIES = ("libc10_cuda", "/cupy/", "xla_cuda_plugin", "libtensorflow")
_VERBS = {"read": "read", "write": "wrote to", "atomic": "updated", None: "accessed"}


class Pointer(Struct):
    index: int  # of the argument
    offset: int  # within all the parameters
    name: str
    value: int
    allocation: Allocation | None
    freed: bool
    on_host: bool


class Memory:
    """A process's buffers as they were at one launch."""

    def __init__(self, process: Process, launch: int) -> None:
        recording = process.recording
        made = [row for row in recording.allocations + recording.freed if row.after_launch < launch]
        live = [row for row in made if not row.freed_time or row.freed_after_launch >= launch]
        self._live = sorted(live, key=lambda row: row.address)
        self._freed = sorted((row for row in made if row.freed_time), key=lambda row: -row.freed_time)
        reaches_host = any(device.reaches_pageable_memory for device in process.devices.values())
        unreachable = [] if reaches_host else _WRITABLE_MAPPING.findall(process.memory_map)
        self._host = [(int(low, 16), int(high, 16)) for low, high in unreachable]
        self.is_pooled = any(library in process.memory_map for library in _POOLING_LIBRARIES)

    def _below(self, address: int) -> Allocation | None:
        at = bisect_right(self._live, address, key=lambda row: row.address)
        return self._live[at - 1] if at else None

    def is_mapped(self, address: int) -> bool:
        nearest = self._below(address | (_GPU_PAGE - 1))
        return nearest is not None and nearest.address + nearest.size > address - address % _GPU_PAGE

    def pointers(self, layout: Sequence[tuple[int, int]], parameters: bytes) -> Iterator[Pointer]:
        return (self._pointer(*word) for word in words(layout, parameters))

    def _pointer(self, index: int, offset: int, name: str, value: int) -> Pointer:
        live = self._below(value)
        if live and value < live.address + live.size:
            return Pointer(index, offset, name, value, live, freed=False, on_host=False)
        if not looks_like_address(value):
            return Pointer(index, offset, name, value, None, freed=False, on_host=self._is_host(value))
        freed = next((row for row in self._freed if 0 <= value - row.address < row.size), None)
        return Pointer(index, offset, name, value, freed, freed=bool(freed), on_host=not freed and self._is_host(value))

    def _is_host(self, address: int) -> bool:
        return any(low <= address < high for low, high in self._host)

    def describe(self, pointer: Pointer) -> str | None:
        if (allocation := pointer.allocation) is None:
            return "host memory" if pointer.on_host else None
        kind = ("freed " if pointer.freed else "") + ("block of the framework's pool" if self.is_pooled else "buffer")
        inside = pointer.value - allocation.address
        return (f"byte {inside:,} of " if inside else "") + f"a {kind} of {counted(allocation.size, 'byte')}"


def explain_pointers(event: Event, process: Process, run: KernelRun, dump: DumpDiagnosis | None) -> None:
    """Say what each argument points to, and name the one behind an illegal address where the evidence does."""
    memory = Memory(process, run.launch.number)
    layout = [(each.offset, each.size) for each in dump.layout] if dump and dump.layout else process.layout(run.node)
    pointers = list(memory.pointers(layout, (dump and dump.parameters) or run.node.kept_arguments))
    for argument in event.fault.launch.arguments if event.fault.launch else []:
        own = [pointer for pointer in pointers if pointer.index == argument.index]
        if len(own) == 1:
            argument.points_to = memory.describe(own[0])
    if event.fault.cause is not Cause.ILLEGAL_ADDRESS or (dump and dump.space not in ("global", None)):
        return

    used = [pointer for pointer in pointers if dump and pointer.offset in dump.pointer_parameters]
    name = process.name(run.node)
    if dump and len(used) == 1:
        _explain_traced(event, name, used[0], memory, dump)
    else:
        # A null argument is often just an absent option, and a structure's padding can hold anything.
        whole = [pointer for pointer in used or pointers if used or layout[pointer.index][1] == 8]
        stale = [pointer for pointer in whole if pointer.freed or pointer.on_host]
        event.evidence += [_stale_note(pointer, memory, Certainty.OBSERVED) for pointer in stale]
        if len(stale) == 1:
            event.fault.buffer = _buffer(stale[0], memory, None)


def _explain_traced(event: Event, name: str, pointer: Pointer, memory: Memory, dump: DumpDiagnosis) -> None:
    fault, verb = event.fault, _VERBS[dump.access]
    if pointer.value == 0:
        event.tags |= {Tag.NULL_POINTER}
        fault.summary = f"{name} {verb} memory through {pointer.name}, which is null"
        fault.buffer = Buffer(name=pointer.name)
        return
    bad = [lane for lane in dump.addresses if not memory.is_mapped(lane.address)]
    if bad and pointer.allocation and fault.thread is None:
        fault.thread, fault.address = bad[0].thread, bad[0].address
    fault.buffer = _buffer(pointer, memory, fault.address)
    if pointer.freed or pointer.on_host:
        fault.summary = f"{name} {verb} {'freed' if pointer.freed else 'host'} memory through {pointer.name}"
        _replace_address_note(event, _stale_note(pointer, memory, Certainty.INFERRED))
        event.next_steps.insert(0, _stale_advice(pointer, in_graph=bool(fault.launch and fault.launch.in_graph)))
    elif pointer.allocation and fault.address is not None:
        _replace_address_note(event, _distance_note(pointer, pointer.allocation, memory, fault.address))


def _buffer(pointer: Pointer, memory: Memory, address: int | None) -> Buffer | None:
    if (allocation := pointer.allocation) is None:
        return Buffer(name=pointer.name) if pointer.on_host else None
    buffer = Buffer(name=pointer.name, freed=pointer.freed)
    if not memory.is_pooled:  # a pool's block is not what the program asked for
        buffer.size, buffer.allocated_from = allocation.size, allocation.site
        buffer.offset = None if address is None else _signed(address - allocation.address)
    return buffer


def _signed(difference: int) -> int:
    return (difference + 2**63) % 2**64 - 2**63


def _replace_address_note(event: Event, note: Note) -> None:
    event.evidence = [note, *(each for each in event.evidence if each.label != Label.ADDRESS)]


def _stale_note(pointer: Pointer, memory: Memory, certainty: Certainty) -> Note:
    text = f"{pointer.name} points to {memory.describe(pointer)}"
    if allocation := pointer.allocation:
        place = f" at {Location(allocation.freed_file, allocation.freed_line)}" if allocation.freed_file else ""
        text += f"; it was freed{place} {when_freed(allocation.freed_after_launch)}"
    else:
        text += f" ({pointer.value:#x}) that is neither pinned nor managed"
    return Note(text, Label.ADDRESS, certainty)


def when_freed(after_launch: int) -> str:
    return f"after launch {after_launch:,}" if after_launch else "before any launch"


def _stale_advice(pointer: Pointer, *, in_graph: bool) -> Step:
    if pointer.on_host:
        return Step(f"Pass device memory as {pointer.name}: copy the data to the GPU, or pin it or make it managed.")
    if in_graph:
        return Step(
            "A graph keeps the addresses that it was captured with: keep its buffers alive, or capture it again."
        )
    return Step(f"Keep the buffer behind {pointer.name} alive until this launch has finished.")


def _distance_note(pointer: Pointer, allocation: Allocation, memory: Memory, address: int) -> Note:
    distance = _signed(address - pointer.value)
    room = allocation.address + allocation.size - pointer.value
    text = f"{rounded_size(abs(distance))} {'before' if distance < 0 else 'past the start of'} {pointer.name}"
    text += f" ({memory.describe(pointer)})"
    return Note(text + wrap_hint(distance, room), Label.ADDRESS, Certainty.INFERRED)

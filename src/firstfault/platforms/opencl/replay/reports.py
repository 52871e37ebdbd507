"""Parse Oclgrind's messages into events."""

import re
from collections.abc import Iterator

from firstfault.capsules.format import Capsule
from firstfault.model.cause import Cause
from firstfault.model.event import Event
from firstfault.model.fault import Buffer, Dim3, Fault, Launch, Location, Note, Step
from firstfault.model.label import Label
from firstfault.model.tag import Tag
from firstfault.model.wording import counted, triple
from firstfault.platforms.opencl.replay.packing import SOURCE
from firstfault.platforms.opencl.sources import listing_around, read_lines

_MESSAGE = re.compile(r"^(\S.*)\n((?:\t.*\n|\n(?=\t))+)", re.M)
_ENTITY = re.compile(r"Global\((\d+),(\d+),(\d+)\) Local\((\d+),(\d+),(\d+)\) Group\((\d+),(\d+),(\d+)\)")
_PLACE = re.compile(r"At line (\d+)(?: \(column \d+\))? of (.+):")
_ADDRESS = re.compile(r"(global|local|private|constant) memory address (0x[0-9a-f]+)")
_OFFSET_BITS = 48  # a simulated address is a buffer's number, from 1, above an offset
_HARMLESS = "Uninitialized value written to local memory"  # it is reported again if anything comes of it
_SAME_BARRIERS = "Move the barrier out of the condition, and let no work-item return before it."
_FIXES = {
    Cause.DATA_RACE: "Put a barrier between the accesses (with CLK_GLOBAL_MEM_FENCE for global memory), or make them "
    "atomic. Only a new launch orders work-groups.",
    Cause.UNINITIALIZED_READ: "Write or fill the memory first: OpenCL does not clear new buffers, or local memory.",
}
_READ_AND_WRITE = "has a race between a read and a write of {memory}"
_TWO_WRITES = "has a race between two writes of {memory}"
# Each message's start, its cause, and what the kernel did.
_KINDS = (
    (r"Invalid read of size", Cause.ILLEGAL_ADDRESS, "read {where}"),
    (r"Invalid write of size", Cause.ILLEGAL_ADDRESS, "wrote {where}"),
    (r"Index \(.*\) exceeds static array size", Cause.ILLEGAL_ADDRESS, "indexed past the end of an array"),
    (r"Invalid memory .* not aligned|Unaligned address", Cause.MISALIGNED_ADDRESS, "used a misaligned address"),
    (r"Work-group divergence detected", Cause.DATA_RACE, "has a barrier that only some work-items of a group reach"),
    (r"Read-write data race", Cause.DATA_RACE, _READ_AND_WRITE),
    (r"Write-write data race", Cause.DATA_RACE, _TWO_WRITES),
    (r"Uninitialized|Controlflow depends on uninit", Cause.UNINITIALIZED_READ, "used a value that was never written"),
)  # fmt: skip


def has_reports(log: str) -> bool:
    return any(not headline.startswith(_HARMLESS) for headline, _ in _MESSAGE.findall(log))


def events_in(log: str, capsule: Capsule) -> list[Event]:
    """Return one event for each kind of fault and line, the most telling first."""
    events: dict[tuple[str, Location | None], Event] = {}
    kinds_by_address: dict[str, set[str]] = {}
    for event, what, address in _all_events(log, capsule):
        first = events.setdefault((event.fault.summary, event.fault.source), event)
        kinds_by_address.setdefault(address, set()).add(what)
        if kinds_by_address[address] >= {_READ_AND_WRITE, _TWO_WRITES}:
            first.tags |= {Tag.LOST_UPDATE}
    # An update is a read and then a write, and the write is what does the harm.
    for summary, source in list(events):
        if " wrote " in summary:
            events.pop((summary.replace(" wrote ", " read ", 1), source), None)
    # A stray access and a divergent barrier can each lead to the other, so they keep the order of the log.
    rank = {Cause.DATA_RACE: 1, Cause.UNINITIALIZED_READ: 2}
    ordered = sorted(
        events.values(), key=lambda e: 0 if Tag.DIVERGENT_BARRIER in e.tags else rank.get(e.fault.cause, 0)
    )
    # What a stray read yields counts as never written.
    if any(event.fault.cause is Cause.ILLEGAL_ADDRESS for event in ordered):
        return [event for event in ordered if event.fault.cause is not Cause.UNINITIALIZED_READ]
    return ordered


def _all_events(log: str, capsule: Capsule) -> Iterator[tuple[Event, str, str]]:
    """Yield each message as an event, with its kind and its address."""
    lines = read_lines(capsule.file(SOURCE))
    for headline, body in _MESSAGE.findall(log):
        for pattern, cause, what in _KINDS:
            if re.match(pattern, headline) and not headline.startswith(_HARMLESS):
                event = _event(capsule, headline, cause, what)
                _locate(event, capsule, body, lines)
                yield event, what, headline.partition(" at ")[2]


def _event(capsule: Capsule, headline: str, cause: Cause, what: str) -> Event:
    fault = Fault(cause=cause, summary="", kernel=capsule.kernel, launched_from=capsule.launched_from)
    fault.launch = Launch(number=capsule.launch, grid=capsule.grid, block=capsule.block, arguments=capsule.arguments)
    event = Event(fault=fault, evidence=[Note(headline, "Oclgrind")])
    if "divergence" in headline:
        event.tags = frozenset({Tag.DIVERGENT_BARRIER})
    if fix := _SAME_BARRIERS if event.tags else _FIXES.get(cause):
        event.next_steps.append(Step(fix))
    address = _ADDRESS.search(headline)
    space = address[1] if address else "global"
    buffer = _buffer_at(int(address[2], 16), capsule) if address and space in ("global", "constant") else None
    where = "outside any buffer" if space in ("global", "constant") else f"outside a {space} array"
    if buffer and cause is Cause.ILLEGAL_ADDRESS:
        fault.buffer = buffer
        where = f"{'before the start' if (buffer.offset or 0) < 0 else 'past the end'} of {buffer.name}"
        event.evidence.append(Note(f"offset {buffer.offset:,} of {counted(buffer.size or 0, 'byte')}", Label.ADDRESS))
    fault.summary = f"{capsule.kernel} " + what.format(where=where, memory=buffer.name if buffer else f"{space} memory")
    if cause is Cause.UNINITIALIZED_READ and (gaps := [each.name for each in capsule.buffers if each.unwritten]):
        event.evidence.append(
            Note(f"before the launch, {', '.join(gaps)} held bytes that nothing had written", "unwritten")
        )
    return event


def _buffer_at(address: int, capsule: Capsule) -> Buffer | None:
    number = (address + (1 << _OFFSET_BITS - 1)) >> _OFFSET_BITS
    offset = address - (number << _OFFSET_BITS)
    # Further off than this, the address may have started from another buffer.
    if not 0 < number <= len(capsule.buffers) or abs(offset) >> _OFFSET_BITS - 2:
        return None
    buffer = capsule.buffers[number - 1]
    return Buffer(name=buffer.name, size=buffer.size, offset=offset, freed=False)


def _locate(event: Event, capsule: Capsule, body: str, lines: list[str]) -> None:
    fault = event.fault
    items = [_dimensions(found) for found in _ENTITY.findall(body)]
    places = [(int(line), file) for line, file in _PLACE.findall(body) if int(line)]
    if places and places[0][1].endswith("input.cl"):
        fault.source, fault.listing = listing_around(lines, places[0][0])
    elif places:
        fault.source = Location(places[0][1].removeprefix("include/"), places[0][0])
    if not items:
        return
    # Where the driver chose the work-groups, Oclgrind's are not the program's.
    if capsule.block:
        _, fault.thread, fault.block = items[0]
    text = f"global id {triple(items[0][0])}"
    if len(items) > 1:
        text += f", and {triple(items[1][0])}" + (f" at line {places[1][0]}" if len(places) > 1 else "")
    event.evidence.append(Note(text, "work-item"))


def _dimensions(numbers: tuple[str, ...]) -> list[Dim3]:
    return [(int(numbers[at]), int(numbers[at + 1]), int(numbers[at + 2])) for at in (0, 3, 6)]

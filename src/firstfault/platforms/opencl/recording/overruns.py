"""Report out-of-bounds accesses that did not crash (overwritten guards, guard pages) and uses after release."""

import struct
from collections.abc import Iterator
from pathlib import PurePosixPath

from firstfault.model.cause import Cause
from firstfault.model.event import Event
from firstfault.model.fault import Buffer, Fault, Location, Note, Step
from firstfault.model.label import Label
from firstfault.model.wording import counted
from firstfault.platforms.opencl.recording.arguments import Given
from firstfault.platforms.opencl.recording.process import Process, is_ordered
from firstfault.platforms.opencl.recording.stops import (
    VERBS,
    Stop,
    StopKind,
    blame,
    is_in_kernel,
    launch_line,
    stops_of,
    suspects,
)
from firstfault.runfolder.recording import AtSite, RecordedLaunch

_MOST_RIVALS = 4
_NEAR_BYTES = 16 << 10  # or an eighth of the buffer: further off, an access may have started from another one


class _Breach(AtSite, kw_only=True):
    time: int
    launch: int
    oldest_pending: int
    after_launch: int
    count: int
    buffer: int
    size: int
    first: int
    last: int
    argument: int
    reaches_edge: int


class _Stale(AtSite, kw_only=True):
    launch: int
    argument: int
    created_file: str | None
    created_line: int


def overruns(process: Process) -> Iterator[Event]:
    breaches = process.recording.rows("opencl-breaches", _Breach)
    yield from (_broken_guard(process, breach) for breach in breaches)
    touches = [stop for stop in stops_of(process) if stop.kind == StopKind.GUARD_PAGE]
    # Threads on different parts of one long overrun touch pages at any distance.
    beside = {(stop.launches, stop.buffer) for stop in touches if _is_near(stop.buffer_offset, stop.buffer_size)}
    for stop in touches:
        is_part = (stop.launches, stop.buffer) in beside and not _is_near(stop.buffer_offset, stop.buffer_size)
        if not is_part and not _is_measured(process, stop, breaches):
            event = _touched_page(process, stop)
            if process.run.settings.guard_only in (None, event.fault.kernel):
                yield event


def _is_near(offset: int, size: int) -> bool:
    return max(-offset, offset - size) <= max(_NEAR_BYTES, size // 8)


def _clear_bystander(process: Process, event: Event, launch: RecordedLaunch, verb: str, nearest: int) -> None:
    """Take the blame off a buffer whose guard an access from afar has only landed on."""
    fault, buffer = event.fault, event.fault.buffer
    given = {each.handle for each in process.arguments(launch) if each.handle}
    if buffer and (not buffer.name or (len(given) > 1 and not _is_near(nearest, buffer.size or 0))):
        distance = counted(max(-nearest, nearest - (buffer.size or 0)), "byte")
        text = f"it landed {distance} {_side(buffer)}, and may have started from any of the kernel's buffers"
        fault.summary, fault.buffer = f"{fault.kernel or 'a kernel'} {verb} outside any buffer", None
        event.evidence[:2] = [Note(text, Label.ADDRESS)]


def _is_measured(process: Process, stop: Stop, breaches: list[_Breach]) -> bool:
    """A write to a guard page is found again by the check that follows, which also knows where it began."""
    kernels = {launch.kernel for launch in suspects(process, stop)} if is_in_kernel(process, stop) else {0}
    launches = ((row, process.launch(row.launch)) for row in breaches if row.size == stop.buffer_size)
    return any(
        (launch.kernel if launch else 0) in kernels and (row.first < 0) == (stop.buffer_offset < 0)
        for row, launch in launches
    )


def _holder(process: Process, launch: RecordedLaunch | None, handle: int, offset: int) -> Given | None:
    """Of several arguments in one buffer, the one nearest to the access."""
    holders = [given for given in process.arguments(launch) if given.handle == handle] if launch else []
    return min(holders, key=lambda g: max(g.origin - offset, offset - g.origin - g.size), default=None)


def _side(buffer: Buffer) -> str:
    return f"{'before the start' if (buffer.offset or 0) < 0 else 'past the end'} of {buffer.name or 'a buffer'}"


def _buffer(given: Given | None, size: int, offset: int, site: Location | None) -> Buffer:
    if given:
        size, offset = given.size, offset - given.origin
    return Buffer(name=given and given.name, size=size, offset=offset, freed=False, allocated_from=site)


def _buffer_note(buffer: Buffer, given: Given | None) -> Note:
    text = f"{buffer.name or 'it'} holds {counted(buffer.size or 0, 'byte')}"
    if given and given.parameter.name:
        text = f"{buffer.name} (argument {given.position}) holds {counted(given.size, 'byte')}"
    return Note(text + (f", allocated at {buffer.allocated_from}" if buffer.allocated_from else ""), "buffer")


def _at(buffer: Buffer, given: Given | None) -> str:
    text = f"offset {buffer.offset:,}"
    if given and (code := given.parameter.element) and given.parameter.type.rstrip("* ").replace(" ", "").isalpha():
        width = struct.calcsize(code)
        text += f", which is {given.name}[{(buffer.offset or 0) // width:,}] of {given.size // width:,}"
    return text


def _broken_guard(process: Process, breach: _Breach) -> Event:
    launch = process.launch(breach.launch)
    given = _holder(process, launch, breach.buffer, breach.first)
    buffer = _buffer(given, breach.size, breach.first, breach.site)
    if launch and not given:
        buffer.name = process.signature(launch.kernel)[1][breach.argument].name or f"argument {breach.argument}"
    buffer.reach = breach.last - breach.first + 1
    fault = Fault(cause=Cause.ILLEGAL_ADDRESS, summary=f"host code wrote {_side(buffer)} that it mapped", buffer=buffer)
    reach = ("at least " if breach.reaches_edge else "") + counted(buffer.reach, "byte")
    evidence = [_buffer_note(buffer, given), Note(f"{reach} from {_at(buffer, given)}", "overrun")]
    event = Event(fault=fault, time=(launch or breach).time / 1e9, count=breach.count, evidence=evidence)
    if launch:
        process.place(fault, launch)
        fault.summary = f"{fault.kernel} wrote {_side(buffer)}"
        nearest = (buffer.offset or 0) + (buffer.reach - 1 if breach.first < 0 else 0)
        _clear_bystander(process, event, launch, "wrote", nearest)
        _note_rivals(process, event, launch, breach)
    return event


def _note_rivals(process: Process, event: Event, launch: RecordedLaunch, breach: _Breach) -> None:
    rivals = [
        other
        for other in process.recording.launches
        if breach.oldest_pending <= other.number <= breach.after_launch
        and other.number != launch.number
        and not other.result
        and not is_ordered(launch, other)
        and any(g.handle == breach.buffer and not g.parameter.qualifier for g in process.arguments(other))
    ]
    if not rivals:
        return
    fault, guilty = event.fault, sorted([launch, *rivals], key=lambda row: row.number)
    names = list(dict.fromkeys(process.name(row.kernel) for row in guilty))
    fault.summary = " or ".join(names[:_MOST_RIVALS]) + fault.summary.removeprefix(fault.kernel or "")
    fault.kernel, fault.launch = fault.kernel if len(names) == 1 else None, None
    fault.launched_from = launch.site if len({row.site for row in guilty}) == 1 else None
    text = f"{len(guilty):,} launches had this buffer and may have run at the same time, so any can be the one"
    event.evidence.append(Note(text, "suspects", lines=[launch_line(process, row) for row in guilty[:_MOST_RIVALS]]))


def _touched_page(process: Process, stop: Stop) -> Event:
    launches = suspects(process, stop) if is_in_kernel(process, stop) else []
    given = _holder(process, launches[0], stop.buffer, stop.buffer_offset) if launches else None
    buffer = _buffer(given, stop.buffer_size, stop.buffer_offset, stop.site)
    what = f"{VERBS[stop.access]} {_side(buffer)}"
    if is_in_kernel(process, stop):
        event = blame(process, stop, Cause.ILLEGAL_ADDRESS, what)
        event.time = launches[0].time / 1e9 if launches else event.time
    else:
        event = Event(fault=Fault(cause=Cause.ILLEGAL_ADDRESS, summary=f"host code {what}"), time=stop.time / 1e9)
        event.evidence.append(Note(f"{stop.function or 'code'} in {PurePosixPath(stop.object).name}", "from"))
    event.fault.buffer, event.fault.address = buffer, stop.address
    event.evidence[:0] = [
        _buffer_note(buffer, given),
        Note(f"a guard page was touched at {_at(buffer, given)}", "overrun"),
    ]
    if launches:
        _clear_bystander(process, event, launches[0], VERBS[stop.access], buffer.offset or 0)
    return event


def released_buffers(process: Process) -> Iterator[Event]:
    for stale in process.recording.rows("opencl-stale", _Stale):
        if not (launch := process.launch(stale.launch)):
            continue
        name = process.signature(launch.kernel)[1][stale.argument].name or f"argument {stale.argument}"
        size = next((given.size for given in process.arguments(launch) if given.position == stale.argument), None)
        created = Location(stale.created_file, stale.created_line) if stale.created_file else None
        summary = f"{process.name(launch.kernel)} was launched on {name}, a buffer that had been released"
        buffer = Buffer(name=name, size=size, freed=True, allocated_from=created)
        history = [f"{verb} at {site}" for verb, site in (("allocated", created), ("released", stale.site)) if site]
        yield Event(
            fault=process.place(Fault(cause=Cause.ILLEGAL_ADDRESS, summary=summary, buffer=buffer), launch),
            time=launch.time / 1e9,
            evidence=[Note(", ".join([*history, "destroyed by the driver before this launch"]), "buffer")],
            next_steps=[Step("Keep the buffer until the launch is made: setting an argument does not retain it.")],
        )

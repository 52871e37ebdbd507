"""Report what ended a launch, or the process while launches were pending: a signal, a late error or a hang."""

from collections.abc import Iterator
from enum import IntEnum
from pathlib import PurePosixPath

from firstfault.model.cause import Cause, Certainty
from firstfault.model.event import Event, Role
from firstfault.model.fault import Buffer, Fault, Note, Step
from firstfault.model.label import Label
from firstfault.model.tag import Tag
from firstfault.model.wording import counted
from firstfault.platforms.opencl.recording import codes
from firstfault.platforms.opencl.recording.arguments import ArgumentKind, Given
from firstfault.platforms.opencl.recording.process import Process, Tables
from firstfault.runfolder.process_tree import Tree
from firstfault.runfolder.recording import AtSite, RecordedLaunch

_SIGILL, _SIGTRAP, _SIGABRT, _SIGBUS, _SIGSEGV = 4, 5, 6, 7, 11
_SIGNALS = {_SIGILL: "SIGILL", _SIGTRAP: "SIGTRAP", _SIGABRT: "SIGABRT", _SIGBUS: "SIGBUS", _SIGSEGV: "SIGSEGV"}
_NO_ADDRESS = 0x80  # the signal's code when the processor refuses an instruction without naming an address
_RUNNING = 1
_MOST_SUSPECTS = 8
_NULL_REACH = 1 << 24  # nothing is mapped this low in a position-independent process
VERBS = {0: "accessed memory", 1: "read", 2: "wrote"}


class StopKind(IntEnum):
    CRASH = 1
    GUARD_PAGE = 2
    LATE_ERROR = 3
    HANG = 4


class Stop(AtSite, kw_only=True):
    time: int
    kind: int
    unfinished: int
    launches: tuple[int, ...]
    states: tuple[int, ...]
    result: int
    signal_code: int
    access: int
    address: int
    code_offset: int
    in_driver: int
    on_program_thread: int
    buffer: int
    buffer_size: int
    buffer_offset: int
    buffer_freed: int
    call: str
    kernel: str
    object: str
    function: str


def stops_of(tables: Tables) -> list[Stop]:
    return tables.recording.rows("opencl-stops", Stop)


def suspects(tables: Tables, stop: Stop) -> list[RecordedLaunch]:
    """List the launches that may have caused it: several, if the evidence doesn't single one out."""
    listed = [(tables.launch(number), state) for number, state in zip(stop.launches, stop.states, strict=True)]
    known = [(row, state) for row, state in listed if row and stop.kernel in ("", tables.name(row.kernel))]
    if stop.kind == StopKind.LATE_ERROR:
        return [row for row, _ in known]
    running = [row for row, state in known if state == _RUNNING]
    if running or not (stop.kernel or stop.kind == StopKind.HANG):
        return running
    return list({row.stream: row for row, _ in reversed(known)}.values())


def is_in_kernel(tables: Tables, stop: Stop) -> bool:
    """Its code was on the stack; or a thread of the driver's ran code from no file while a launch was running."""
    if stop.kernel:
        return True
    running = suspects(tables, stop)
    if stop.object or stop.on_program_thread or not running:
        return False
    device = tables.devices.get(running[0].device)
    # PoCL's kernels are always in files, so there only a jump to nowhere can be a kernel's.
    return not (device and "Portable" in (device.platform or "")) or stop.address == stop.code_offset


def stopped_launches(process: Process) -> Iterator[Event]:
    stops = stops_of(process)
    crashes = [stop for stop in stops if stop.kind == StopKind.CRASH and stop.result in _SIGNALS]
    if in_kernel := [stop for stop in crashes if is_in_kernel(process, stop)]:
        yield _kernel_crash(process, in_kernel[0])
    elif crashes and _died_of(process, crashes[-1].result):
        yield from _host_crash(process, crashes[-1])
    elif _died_of(process, _SIGSEGV):
        yield from _unseen_crash(process)
    for stop in stops:
        if stop.kind == StopKind.LATE_ERROR:
            yield _late_error(process, stop)
        elif stop.kind == StopKind.HANG:
            yield _hang(process, stop)


def blame(tables: Tables, stop: Stop, cause: Cause, what: str) -> Event:
    """An event that names the kernel and the launch as far as they are known. `what` follows the kernel's name."""
    launches = suspects(tables, stop)
    is_all = stop.kind != StopKind.LATE_ERROR or stop.unfinished <= len(launches)
    names = {tables.name(launch.kernel) for launch in launches}
    name = stop.kernel or (names.pop() if len(names) == 1 and is_all else None)
    fault = Fault(cause=cause, summary=f"{name or 'a kernel'} {what}", kernel=name)
    event = Event(fault=fault, time=stop.time / 1e9)
    if len(launches) == 1 and is_all:
        tables.place(fault, launches[0])
        if arguments := ", ".join(map(_in_brief, tables.arguments(launches[0]))):
            event.evidence.append(Note(arguments, "arguments"))
    elif launches:
        tables.place_on_device(fault, launches[0].device)
        if name and len({launch.site for launch in launches}) == 1:
            fault.launched_from = launches[0].site
        count = len(launches) if is_all else stop.unfinished
        text = f"any of {count:,} unfinished launches can be the one" + ("" if is_all else "; the first are")
        event.evidence.append(Note(text, "suspects", lines=[launch_line(tables, launch) for launch in launches]))
    return event


def _in_brief(given: Given) -> str:
    if given.kind is ArgumentKind.BUFFER:
        return f"{given.name} ({counted(given.size, 'byte')})"
    return f"{given.name} = {given.described().value}"


def launch_line(tables: Tables, launch: RecordedLaunch) -> str:
    return f"launch {launch.number:,}, {tables.name(launch.kernel)}" + (f", from {launch.site}" if launch.site else "")


def _kernel_crash(process: Process, stop: Stop) -> Event:
    signal = _SIGNALS[stop.result]
    verb = VERBS[stop.access]
    if stop.result not in (_SIGSEGV, _SIGBUS):
        trap = "reached a trap, which compilers put where behaviour is undefined"
        event = blame(process, stop, Cause.ILLEGAL_INSTRUCTION, "aborted" if stop.result == _SIGABRT else trap)
    elif stop.signal_code == _NO_ADDRESS:
        event = blame(process, stop, Cause.ILLEGAL_ADDRESS, "used an address that is impossible or misaligned")
    else:
        where = "in a buffer that had been released" if stop.buffer_freed else "outside any buffer"
        event = blame(process, stop, Cause.ILLEGAL_ADDRESS, f"{verb} {where}")
        event.fault.address = stop.address
        event.evidence.append(Note(f"{stop.address:#x}", Label.ADDRESS))
        if stop.buffer:
            event.fault.buffer = Buffer(size=stop.buffer_size, offset=stop.buffer_offset, freed=bool(stop.buffer_freed))
            event.fault.buffer.allocated_from = stop.site
    event.fault.code = signal
    if stop.kernel:
        event.evidence.append(
            Note(f"{signal} in the kernel's own code, which a CPU device runs in the process", "crash")
        )
    else:
        event.fault.certainty = Certainty.INFERRED
        text = f"{signal} on one of the driver's threads, in code compiled at run time, while the launch was running"
        event.evidence.append(Note(text, "crash", Certainty.INFERRED))
    if event.fault.address is not None and event.fault.address < _NULL_REACH:
        _note_null_arguments(process, stop, event)
    return event


def _note_null_arguments(process: Process, stop: Stop, event: Event) -> None:
    launches = suspects(process, stop)
    given = process.arguments(launches[0]) if len(launches) == 1 else []
    if names := [argument.name for argument in given if argument.kind is ArgumentKind.NULL_POINTER]:
        event.tags |= {Tag.NULL_POINTER}
        event.evidence.append(Note(f"the launch was given NULL for {', '.join(names)}", "null"))


def _died_of(process: Process, signal: int) -> bool:
    """Some runtimes use these signals in their ordinary work."""
    pid, run = process.recording.identity.pid, process.run
    if pid == run.pid:
        return run.exit_status == -signal
    return any((death.pid, death.number) == (pid, signal) for death in Tree(run.path).deaths)


def _host_crash(process: Process, stop: Stop) -> Iterator[Event]:
    if stop.result == _SIGABRT and not stop.in_driver:
        return  # its own message says more
    signal, place = _SIGNALS[stop.result], PurePosixPath(stop.object).name
    where = "inside the OpenCL driver" if stop.in_driver else "in host code"
    fault = Fault(
        cause=Cause.HOST_CRASH, summary=f"the program crashed {where} ({signal}), not in a kernel", code=signal
    )
    event = Event(fault=fault, role=Role.SUSPECT, time=stop.time / 1e9)
    if place:
        code = f"{stop.function} in " if stop.function else ""
        event.evidence.append(Note(f"{code}{place}+{stop.code_offset:#x}", "crash"))
    if stop.address:
        fault.address = stop.address
        event.evidence.append(Note(f"it {VERBS[stop.access]} at {stop.address:#x}", Label.ADDRESS))
    if not process.run.settings.guard:
        text = "Kernels on a CPU device share the program's memory, so an earlier overrun can cause this: try --guard."
        event.next_steps.append(Step(text))
    yield event


def _unseen_crash(process: Process) -> Iterator[Event]:
    """No handler runs on a thread whose stack is full."""
    recording = process.recording
    on_cpu = [row for row in recording.launches if not row.result and process.devices[row.device].is_cpu]
    if unfinished := [row for row in on_cpu if not recording.is_finished(row)]:
        summary = "the program crashed (SIGSEGV), in host code or in a kernel on a CPU device"
        text = "the crash left no record of its place, as when a stack overflows; these launches may have been running"
        yield Event(
            fault=Fault(cause=Cause.HOST_CRASH, summary=summary, code="SIGSEGV"),
            role=Role.SUSPECT,
            time=unfinished[-1].time / 1e9,
            evidence=[Note(text, "suspects", lines=[launch_line(process, row) for row in unfinished[:_MOST_SUSPECTS]])],
            next_steps=[
                Step("Look for large private arrays, which each work-item has its own of, or raise `ulimit -s`.")
            ],
        )


def _late_error(process: Process, stop: Stop) -> Event:
    code = codes.spelled(stop.result)
    if codes.NVIDIA_ILLEGAL_ACCESS in (stop.result, *stop.states):
        event = blame(process, stop, Cause.ILLEGAL_ADDRESS, "made an illegal memory access")
        meaning = "NVIDIA's driver gives -9999 for an illegal read or write"
    else:
        event = blame(process, stop, Cause.UNKNOWN_DEVICE_ERROR, "failed on the device")
        meaning = "the driver doesn't say why, and a bad address or a watchdog are the usual reasons"
    event.fault.code, event.fault.certainty = code, Certainty.INFERRED
    seen = f"{stop.call}{f' at {stop.site}' if stop.site else ''} gave {code}" if stop.call else f"it ended with {code}"
    event.evidence.insert(0, Note(f"{seen}; {meaning}", "late error"))
    if event.fault.launch:
        rule = "the first in its queue that the driver says failed" if stop.states[0] < 0 else "the only one unfinished"
        event.evidence.insert(1, Note(f"this launch is {rule}", "why this", Certainty.INFERRED))
    return event


def _hang(process: Process, stop: Stop) -> Event:
    seconds = process.run.settings.hang_after or 0
    event = blame(process, stop, Cause.DEVICE_HANG, f"had not finished after {seconds:g} s")
    event.evidence.append(Note("OpenCL cannot end a kernel, so firstfault ended the process", "hang"))
    event.next_steps.append(Step("Look for a loop that never ends, or a barrier that only some work-items reach."))
    return event

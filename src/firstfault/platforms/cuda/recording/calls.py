"""Failing driver calls other than launches. Libraries probe all the time, so none is a fault by itself."""

from collections.abc import Iterator, Sequence

from firstfault.model.cause import Cause, Certainty
from firstfault.model.event import Event, Role
from firstfault.model.fault import Fault, Note, Step
from firstfault.model.tag import Tag
from firstfault.model.wording import rounded_size
from firstfault.platforms.cuda.recording import codes
from firstfault.platforms.cuda.recording.process import Process
from firstfault.platforms.cuda.recording.refusals import is_unloadable
from firstfault.recorded.memory.allocations import memory_notes, memory_of
from firstfault.runfolder.recording import HOST_MEMORY_CALLS, Failure

# Misuse of any other call is how a library asks whether a pointer, a context or a feature exists.
_NEVER_PROBES = ("cuMemcpy", "cuMemset", "cuMemFree", "cuTensorMapEncode", "cuGraphLaunch", "cuGraphInstantiate")
_CAPTURE_VIOLATIONS = (900, 906)


def failed_calls(process: Process, kernel_faults: Sequence[Event]) -> Iterator[Event]:
    for failure in process.recording.failures:
        if failure.result == codes.OUT_OF_MEMORY:
            yield _out_of_memory(process, failure, kernel_faults)
        elif _may_matter(failure) and process.run.exit_status != 0 and not _worked_on(process, failure):
            code = codes.code_of(failure.result)
            yield _event(process, failure, code.cause, f"{failure.call} failed: {code.meaning}", Role.SUSPECT)


def _may_matter(failure: Failure) -> bool:
    call = failure.call or ""
    if codes.is_sticky(failure.result) or not codes.is_reported(failure.result):
        return False
    if is_unloadable(failure) or call.startswith("cuLaunch"):
        return False
    if failure.result in _CAPTURE_VIOLATIONS:
        return call != "cuStreamIsCapturing"
    return codes.code_of(failure.result).cause is not Cause.INVALID_API_USE or call.startswith(_NEVER_PROBES)


def _worked_on(process: Process, failure: Failure) -> bool:
    return process.launched_since(None, failure.last_after_launch)


def _event(process: Process, failure: Failure, cause: Cause, summary: str, role: Role) -> Event:
    fault = Fault(cause=cause, summary=summary, code=codes.spelled(failure.result))
    process.place_on_device(fault, failure.device)
    evidence = [Note(f"{failure.call}, from {failure.site}", "call")] if failure.site else []
    return Event(fault=fault, role=role, time=failure.last_time / 1e9, count=failure.count, evidence=evidence)


def _out_of_memory(process: Process, failure: Failure, kernel_faults: Sequence[Event]) -> Event:
    amount = rounded_size(failure.size) if failure.size else "memory"
    if failure.call in HOST_MEMORY_CALLS:
        event = _event(process, failure, Cause.HOST_OUT_OF_MEMORY, f"could not pin {amount} on the host", Role.ERROR)
    else:
        summary = f"could not allocate {amount} on the device" + ("" if failure.size else f", in {failure.call}")
        event = _event(process, failure, Cause.DEVICE_OUT_OF_MEMORY, summary, Role.ERROR)
        _show_holders(event, process, failure)
    event.fault.launched_from = failure.site

    recording = process.recording
    later = [row.size for row in recording.allocations + recording.freed if row.time > failure.last_time]
    event.outlived = _worked_on(process, failure) or any(size >= failure.size for size in later)
    for fault in kernel_faults:
        if Tag.NULL_POINTER in fault.tags:
            _link_to_null_pointer(event, fault, was_retried=bool(later))
    return event


def _link_to_null_pointer(allocation: Event, null_access: Event, *, was_retried: bool) -> None:
    """A later allocation may have been the program's fallback, and the null pointer another mistake."""
    if was_retried:
        text = f"the program {allocation.fault.summary}, which leaves a null pointer unless it checks"
        null_access.evidence.append(Note(text, "earlier"))
    else:
        allocation.outlived, allocation.role = False, Role.FAULT
        text = "the program allocated nothing more, and then gave a kernel a null pointer"
        allocation.evidence.insert(0, Note(text, "unchecked", Certainty.INFERRED))
        allocation.next_steps.append(Step("Check each allocation's result."))


def _show_holders(event: Event, process: Process, failure: Failure) -> None:
    held = [
        row for row in process.recording.allocations_at_failure if row.device == failure.device and row.is_on_device
    ]
    device = process.devices.get(failure.device)
    if device and device.total_memory:
        elsewhere = max(device.total_memory - device.free_memory - sum(row.size for row in held), 0)
        text = (
            f"{rounded_size(device.free_memory)} of {rounded_size(device.total_memory)} was free; "
            f"other processes and the driver held {rounded_size(elsewhere)}"
        )
        event.evidence.append(Note(text, "device"))
        event.memory = memory_of(held, failure, device.total_memory, elsewhere)
        if failure.size > device.total_memory:
            event.next_steps.append(
                Step("The request is larger than the whole device: check how its size is computed.")
            )
            return
        if elsewhere > device.total_memory / 4:
            event.next_steps.append(Step("See what else is using this GPU.", "nvidia-smi"))
    event.evidence += memory_notes(held, failure)
    event.next_steps.append(Step("Free what the largest holders no longer need, or use a smaller batch or model."))

"""Failing calls other than builds and refused launches. A program may handle any of them."""

from collections.abc import Iterator, Sequence

from firstfault.model.cause import Cause, Certainty
from firstfault.model.event import Event, Role
from firstfault.model.fault import Fault, Note, Step
from firstfault.model.tag import Tag
from firstfault.model.wording import counted, rounded_size
from firstfault.platforms.opencl.recording import codes
from firstfault.platforms.opencl.recording.process import Process
from firstfault.platforms.opencl.recording.stops import StopKind, stops_of
from firstfault.recorded.memory.allocations import memory_notes
from firstfault.runfolder.recording import Failure

_LAUNCHES = ("clEnqueueNDRangeKernel", "clEnqueueTask")
_CREATIONS = ("clCreateBuffer", "clCreateImage")
_SEARCHES = ("clGetPlatformIDs", "clGetDeviceIDs")


def failed_calls(process: Process, others: Sequence[Event]) -> list[Event]:
    lost = [stop.time for stop in stops_of(process) if stop.kind == StopKind.LATE_ERROR]
    failures = [row for row in process.recording.failures if not lost or row.time < min(lost)]
    return [event for failure in failures for event in _events(process, failure, others)]


def _events(process: Process, failure: Failure, others: Sequence[Event]) -> Iterator[Event]:
    call, has_failed = failure.call or "", bool(process.run.exit_status)
    if call in _SEARCHES:
        if has_failed and not process.devices:
            yield _no_device(process, failure)
    elif _is_out_of_memory(process, failure):
        yield _out_of_memory(process, failure, others)
    elif call == "clCreateKernel" and failure.result == codes.INVALID_KERNEL_NAME:
        # Bindings probe for kernels by name, so this is not even worth a warning unless harm came of it.
        if (event := _missing_kernel(process, failure)).role is Role.FAULT or has_failed:
            yield event
    elif call in _LAUNCHES:
        if not any(row.result == failure.result for row in process.recording.refusals) and not _has_cause(process):
            yield _misuse(process, failure, Role.FAULT if failure.result == codes.INVALID_KERNEL else Role.ERROR)
    elif call == "clSetKernelArg" and _was_refused_for_it(process, failure):
        return
    elif failure.result != codes.NOT_BUILT or not _has_cause(process):
        yield _misuse(process, failure, Role.SUSPECT)


def _was_refused_for_it(process: Process, failure: Failure) -> bool:
    refused = (row for row in process.recording.refusals if row.result == codes.INVALID_KERNEL_ARGS)
    return any(process.name(row.kernel) == failure.subject for row in refused)


def _has_cause(process: Process) -> bool:
    """Whether a kernel is known to be missing, so that calls on it had to fail."""
    unnamed = any(row.result == codes.INVALID_KERNEL_NAME for row in process.recording.failures)
    return unnamed or any(build.result for build in process.builds.values())


def _event(process: Process, failure: Failure, cause: Cause, summary: str, role: Role) -> Event:
    fault = Fault(cause=cause, summary=summary, code=codes.spelled(failure.result), launched_from=failure.site)
    event = Event(fault=process.place_on_device(fault, failure.device), role=role, count=failure.count)
    event.time = failure.last_time / 1e9
    event.outlived = role is not Role.FAULT and process.launched_since(None, failure.last_after_launch)
    return event


def _misuse(process: Process, failure: Failure, role: Role) -> Event:
    subject = f" for {failure.subject}" if failure.subject else ""
    summary = f"{failure.call}{subject} failed with {codes.spelled(failure.result)}"
    numbers = [int(word) for word in (failure.detail or "").split()]
    if len(numbers) == 3 and numbers[0] + numbers[1] > numbers[2]:
        offset, length, size = numbers
        summary += f": {counted(length, 'byte')} at offset {offset:,} don't fit a buffer of {size:,}"
    elif failure.call == "clSetKernelArg" and numbers:
        summary += f", given {counted(numbers[1], 'byte')} for argument {numbers[0]}"
    cause = Cause.INVALID_API_USE
    if failure.result == codes.INVALID_BINARY:
        cause = Cause.ARCH_MISMATCH
    elif failure.result in (codes.DEVICE_NOT_FOUND, codes.DEVICE_NOT_AVAILABLE):
        cause = Cause.NO_DEVICE
    elif failure.result == codes.OUT_OF_RESOURCES or failure.result < codes.NO_PLATFORM:
        cause = Cause.UNKNOWN_DEVICE_ERROR
    return _event(process, failure, cause, summary, role)


def _no_device(process: Process, failure: Failure) -> Event:
    what = "no OpenCL driver" if failure.result == codes.NO_PLATFORM else "no OpenCL device of the type that it wants"
    event = _event(process, failure, Cause.NO_DEVICE, f"the program found {what}", Role.SUSPECT)
    event.next_steps.append(Step("See which devices this machine has.", "firstfault doctor"))
    return event


def _missing_kernel(process: Process, failure: Failure) -> Event:
    """A fault if the program then launched what it was given, which is nothing."""
    launched = any(row.result == codes.INVALID_KERNEL and row.call in _LAUNCHES for row in process.recording.failures)
    summary = f"the program has no kernel named {failure.subject}"
    return _event(process, failure, Cause.INVALID_API_USE, summary, Role.FAULT if launched else Role.SUSPECT)


def _is_out_of_memory(process: Process, failure: Failure) -> bool:
    if failure.result in (codes.NO_MEMORY_FOR_BUFFER, codes.OUT_OF_HOST_MEMORY):
        return True
    is_creation = (failure.call or "").startswith(_CREATIONS)
    return is_creation and failure.size > 0 and failure.result in (codes.INVALID_BUFFER_SIZE, codes.OUT_OF_RESOURCES)


def _out_of_memory(process: Process, failure: Failure, others: Sequence[Event]) -> Event:
    recording = process.recording
    is_creation = (failure.call or "").startswith(_CREATIONS) and failure.size > 0
    what = rounded_size(failure.size) if is_creation else f"memory, in {failure.call}"
    cause = Cause.HOST_OUT_OF_MEMORY if failure.result == codes.OUT_OF_HOST_MEMORY else Cause.DEVICE_OUT_OF_MEMORY
    event = _event(process, failure, cause, f"could not allocate {what}", Role.ERROR)
    largest = max((device.largest_buffer for device in process.devices.values()), default=0)
    if failure.size > largest > 0:
        event.fault.summary += f": the device's largest buffer is {rounded_size(largest)}"
        event.next_steps.append(Step("Check how the size is computed, or split the data over several buffers."))
    else:
        # Drivers allocate on first use, so the call that fails is seldom the one that asked.
        event.evidence += memory_notes(recording.allocations_at_failure or recording.allocations, failure)
    was_retried = any(row.time > failure.last_time for row in recording.allocations + recording.freed)
    event.outlived |= is_creation and was_retried
    if failure.call in _LAUNCHES and not process.launched_since(failure.subject, failure.last_after_launch):
        event.role, event.outlived, event.fault.kernel = Role.FAULT, False, failure.subject
        event.evidence.insert(0, Note(f"{failure.subject} never ran, and was not launched again", "refused"))
    elif is_creation and not was_retried and any(Tag.NULL_POINTER in other.tags for other in others):
        event.role, event.outlived = Role.FAULT, False
        text = "the program allocated nothing more, and then gave a kernel a null pointer"
        event.evidence.insert(0, Note(text, "unchecked", Certainty.INFERRED))
    return event

"""Report launches that the driver rejected, or accepted beyond the device's limits. Programs seldom check."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Struct

from firstfault.model.cause import Cause, Certainty
from firstfault.model.event import Event, Role
from firstfault.model.fault import Dim3, Fault, Note, Step
from firstfault.model.wording import counted
from firstfault.platforms.opencl.recording import codes
from firstfault.platforms.opencl.recording.arguments import ArgumentKind
from firstfault.platforms.opencl.recording.process import Device, Process, dimensions
from firstfault.platforms.opencl.recording.stops import StopKind, stops_of
from firstfault.runfolder.recording import RecordedLaunch

_RULE = "the kernel never ran, and neither it nor a variant of it was launched afterwards"
_SMALLER_GROUP = "Use a smaller work-group: clGetKernelWorkGroupInfo gives this kernel's CL_KERNEL_WORK_GROUP_SIZE."


class _Limits(Struct):
    launch: int
    group_size: int = 0
    required: Dim3 = (0, 0, 0)
    exceeded: int = 0


class _Reason(NamedTuple):
    cause: Cause
    text: str
    advice: str | None = None


def excessive_launches(process: Process) -> Iterator[Event]:
    """Those that the driver did not refuse, though it should have."""
    for limits in process.recording.rows("opencl-limits", _Limits):
        launch = process.launch(limits.launch) if limits.exceeded else None
        if launch and (reason := _too_much_local_memory(process, launch, process.devices[launch.device])):
            event = _event(process, launch, f"{process.name(launch.kernel)} was launched, but", reason)
            text = "the driver did not refuse it, and what such a launch does is undefined"
            event.evidence.append(Note(text, "limit"))
            yield event


def refused_launches(process: Process) -> Iterator[Event]:
    limits = {row.launch: row for row in process.recording.rows("opencl-limits", _Limits)}
    lost_at = min((stop.time for stop in stops_of(process) if stop.kind == StopKind.LATE_ERROR), default=math.inf)
    for launch in process.recording.refusals:
        kernel, name = process.recording.kernels[launch.kernel], process.name(launch.kernel)
        if launch.result in (codes.NO_MEMORY_FOR_BUFFER, codes.OUT_OF_HOST_MEMORY) or _is_late(
            process, launch, lost_at
        ):
            continue
        reason = _reason(process, launch, limits.get(launch.number) or _Limits(launch.number))
        event = _event(process, launch, f"{name} was not launched:", reason)
        event.fault.code, event.count = codes.spelled(launch.result), kernel.refusals
        event.evidence.append(Note(f"the driver answered {event.fault.code}; {_RULE}", "refused"))
        if process.launched_since(name, kernel.last_refused):
            event.role, event.outlived = Role.ERROR, True
        yield event


def _is_late(process: Process, launch: RecordedLaunch, lost_at: float) -> bool:
    """Whether it was refused because an earlier launch had failed, which its own call may have been first to show."""
    following = process.launch(launch.number + 1)
    is_sticky = launch.result not in (*codes.SIZE_ERRORS, codes.INVALID_KERNEL_ARGS)
    return lost_at < launch.time or (is_sticky and lost_at < (following.time if following else math.inf))


def _event(process: Process, launch: RecordedLaunch, what: str, reason: _Reason) -> Event:
    fault = Fault(cause=reason.cause, summary=f"{what} {reason.text}", certainty=Certainty.INFERRED)
    steps = [Step(reason.advice)] if reason.advice else []
    return Event(fault=process.place(fault, launch), time=launch.time / 1e9, next_steps=steps)


def _reason(process: Process, launch: RecordedLaunch, limits: _Limits) -> _Reason:
    device, code = process.devices[launch.device], codes.spelled(launch.result)
    if launch.result == codes.INVALID_KERNEL_ARGS:
        return _unset_argument(process, launch)
    if launch.result not in (*codes.SIZE_ERRORS, codes.OUT_OF_RESOURCES, codes.INVALID_VALUE):
        return _Reason(Cause.INVALID_API_USE, f"the driver answered {code}")
    if reason := _bad_size(launch, device, limits) or _too_much_local_memory(process, launch, device):
        return reason
    if (items := math.prod(launch.block)) > limits.group_size > 0:
        text = f"its work-group has {items:,} work-items, and this kernel's resources allow {limits.group_size:,}"
        return _Reason(Cause.LAUNCH_RESOURCES, text, _SMALLER_GROUP)
    if launch.result == codes.OUT_OF_RESOURCES:
        return _Reason(Cause.LAUNCH_RESOURCES, "the device lacks the resources for it")
    cause = Cause.LAUNCH_CONFIG if launch.result in codes.SIZE_ERRORS else Cause.INVALID_API_USE
    return _Reason(cause, f"the driver answered {code}")


def _bad_size(launch: RecordedLaunch, device: Device, limits: _Limits) -> _Reason | None:
    count = dimensions(launch)
    group, total = launch.block[:count], launch.grid[:count]

    def shape(sizes: tuple[int, ...]) -> str:
        return "×".join(f"{size:,}" for size in sizes[:count])

    if not all(total):
        return _Reason(
            Cause.LAUNCH_CONFIG, f"its global size is {shape(total)}", "Skip the launch when there is no work."
        )
    if (items := math.prod(group)) > device.group_size:
        text = f"its work-group has {items:,} work-items, and the device allows {device.group_size:,}"
        return _Reason(Cause.LAUNCH_CONFIG, text, _SMALLER_GROUP)
    for axis, (size, most) in enumerate(zip(group, device.item_sizes, strict=False)):
        if size > most:
            text = f"its local size is {size:,} in dimension {axis}, and the device allows {most:,}"
            return _Reason(Cause.LAUNCH_CONFIG, text, _SMALLER_GROUP)
    if any(limits.required) and limits.required != launch.block:
        given = shape(group) if any(group) else "not given"
        return _Reason(Cause.LAUNCH_CONFIG, f"its local size is {given}, and it requires {shape(limits.required)}")
    if (
        launch.result in codes.SIZE_ERRORS
        and all(group)
        and any(n % size for n, size in zip(total, group, strict=True))
    ):
        text = f"its global size, {shape(total)}, is not a multiple of its local size, {shape(group)}"
        return _Reason(Cause.LAUNCH_CONFIG, text, "Round the global size up, and let the extra work-items return.")
    return None


def _too_much_local_memory(process: Process, launch: RecordedLaunch, device: Device) -> _Reason | None:
    if not launch.shared_bytes > device.local_memory > 0:
        return None
    text = (
        f"it needs {counted(launch.shared_bytes, 'byte')} of local memory, and the device has {device.local_memory:,}"
    )
    local = [given for given in process.arguments(launch) if given.kind is ArgumentKind.LOCAL]
    largest = max(local, key=lambda given: given.size, default=None)
    part = f" ({largest.name} takes {counted(largest.size, 'byte')})" if largest else ""
    return _Reason(Cause.LAUNCH_RESOURCES, text, f"Work in smaller tiles, or keep the data in global memory{part}.")


def _unset_argument(process: Process, launch: RecordedLaunch) -> _Reason:
    unset = {given.position: given for given in process.arguments(launch) if given.kind is ArgumentKind.UNSET}
    for failure in process.recording.failures:
        if failure.call == "clSetKernelArg" and failure.subject == process.name(launch.kernel) and failure.detail:
            position, size = map(int, failure.detail.split())
            if given := unset.get(position):
                kind = f" ({given.parameter.type})" if given.parameter.type else ""
                text = f"setting {given.name}{kind} to {counted(size, 'byte')} had failed"
                return _Reason(Cause.INVALID_API_USE, f"{text} with {codes.spelled(failure.result)}")
    names = ", ".join(given.name for given in unset.values())
    return _Reason(Cause.INVALID_API_USE, f"nothing was set for {names}" if names else "an argument is not valid")

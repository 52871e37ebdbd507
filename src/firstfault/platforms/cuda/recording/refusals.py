"""Report launches that the driver rejected. Programs seldom check, and go on with a result never computed."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Struct

from firstfault.model.cause import Cause, Certainty
from firstfault.model.event import Event, Role
from firstfault.model.fault import Fault, Note, Step
from firstfault.model.wording import counted
from firstfault.platforms.cuda.demangle import demangle, short_name
from firstfault.platforms.cuda.recording import codes
from firstfault.platforms.cuda.recording.process import Device, KernelRun, Process
from firstfault.runfolder.recording import Failure, RecordedLaunch

_UNLOADABLE = (codes.NO_BINARY, 218, 222)
# These libraries ask for all their kernels at start-up, to learn which this GPU has, and report their own errors.
_PROBED_KERNELS = ("nccl", "nvshmem")
_RULE = "the kernel never ran, and neither it nor a variant of it was launched afterwards"


class _Limits(Struct):
    kernel: int
    threads_per_block: int = 0
    registers: int = 0
    static_shared_bytes: int = 0
    dynamic_shared_bytes: int = 0
    resident_blocks: int = 0
    architectures: str | None = None


class _Reason(NamedTuple):
    cause: Cause
    text: str
    advice: str | None = None


def refused_launches(process: Process) -> Iterator[Event]:
    limits = {row.kernel: row for row in process.recording.rows("cuda-kernel-limits", _Limits)}
    for launch in process.recording.refusals:
        if not codes.is_sticky(launch.result) and launch.result not in (codes.OUT_OF_MEMORY, codes.DEINITIALIZED):
            yield _refused(process, launch, limits.get(launch.kernel) or _Limits(launch.kernel))
    for failure in process.recording.failures:
        if is_unloadable(failure) and not short_name(failure.subject or "").startswith(_PROBED_KERNELS):
            yield _not_loaded(process, failure)


def is_unloadable(failure: Failure) -> bool:
    """With lazy loading, the runtime fails to get the kernel's code and never makes the launch."""
    return failure.result in _UNLOADABLE and not (failure.call or "").startswith("cuLaunch")


def _refused(process: Process, launch: RecordedLaunch, limits: _Limits) -> Event:
    device, name = process.devices.get(launch.device), process.name(launch)
    reason = _by_code(launch.result, limits.architectures, device)
    if device and launch.result not in _UNLOADABLE:
        reason = _bad_size(launch, device) or _lacking_resources(launch, device, limits) or reason
    kernel = process.recording.kernels[launch.kernel]
    outlived = kernel.last_accepted >= kernel.last_refused or process.launched_since(name, kernel.last_refused)
    event = _event(f"{name} was not launched", reason, launch.result, launch.time, outlived=outlived)
    event.count = kernel.refusals
    process.place(event.fault, KernelRun(launch, launch))
    return event


def _not_loaded(process: Process, failure: Failure) -> Event:
    device = process.devices.get(failure.device) or next(iter(process.devices.values()), None)
    name = short_name(failure.subject) if failure.subject else None
    event = _event(
        f"{name} was not launched" if name else "a module could not be loaded",
        _by_code(failure.result, failure.detail, device),
        failure.result,
        failure.time,
        outlived=process.launched_since(name, failure.last_after_launch),
    )
    event.fault.kernel = demangle(failure.subject) if failure.subject else None
    event.fault.launched_from, event.count = failure.site, failure.count
    process.place_on_device(event.fault, device.index if device else -1)
    return event


def _event(what: str, reason: _Reason, result: int, time: int, *, outlived: bool) -> Event:
    summary = f"{what}: {reason.text}"
    return Event(
        fault=Fault(cause=reason.cause, summary=summary, certainty=Certainty.INFERRED, code=codes.spelled(result)),
        role=Role.ERROR if outlived else Role.FAULT,
        outlived=outlived,
        time=time / 1e9,
        evidence=[Note(f"the driver answered {codes.spelled(result)}; {_RULE}", "refused")],
        next_steps=[Step(reason.advice)] if reason.advice else [],
    )


def _by_code(result: int, architectures: str | None, device: Device | None) -> _Reason:
    code = codes.code_of(result)
    if result == codes.NO_BINARY and device:
        own = device.architecture
        built = ", ".join(dict.fromkeys(architectures.split())) if architectures else "other GPUs"
        advice = f"Build it for this GPU: nvcc -arch=sm_{own}, or TORCH_CUDA_ARCH_LIST={device.major}.{device.minor}."
        return _Reason(code.cause, f"it was built for {built}, and this GPU is sm_{own}", advice)
    if code.cause is Cause.DRIVER_MISMATCH and device:
        version = f"{device.driver_version // 1000}.{device.driver_version % 1000 // 10}"
        advice = f"Upgrade the driver, or build machine code for this GPU: nvcc -arch=sm_{device.architecture}."
        return _Reason(code.cause, f"{code.meaning}, which supports CUDA {version}", advice)
    return _Reason(code.cause, code.meaning)


def _over(what: str, value: int, limit: int, owner: str = "this GPU") -> str:
    return f"{what} is {value:,}, and {owner} allows {limit:,}"


def _bad_size(launch: RecordedLaunch, device: Device) -> _Reason | None:
    for what, sizes in (("grid", launch.grid), ("block", launch.block)):
        if 0 in sizes:
            advice = "Skip the launch when there is no work, and round the number of blocks up, not down."
            return _Reason(Cause.LAUNCH_CONFIG, f"{what} {'xyz'[sizes.index(0)]} is 0, and must be at least 1", advice)
    if (threads := math.prod(launch.block)) > device.threads_per_block:
        text = _over("the number of threads in a block", threads, device.threads_per_block)
        return _Reason(Cause.LAUNCH_CONFIG, text, "Use smaller blocks, and more of them.")
    for what, sizes, most in (("grid", launch.grid, device.grid), ("block", launch.block, device.block)):
        for axis, size, limit in zip("xyz", sizes, most, strict=True):
            if size > limit:
                advice = f"Put that extent on {what} x, which allows {most[0]:,}, or loop over it in the kernel."
                return _Reason(
                    Cause.LAUNCH_CONFIG, _over(f"{what} {axis}", size, limit), None if axis == "x" else advice
                )
    return None


def _lacking_resources(launch: RecordedLaunch, device: Device, limits: _Limits) -> _Reason | None:
    threads, shared = math.prod(launch.block), launch.shared_bytes + limits.static_shared_bytes
    if shared > device.shared_bytes:
        text = _over("its shared memory in bytes", shared, device.shared_bytes)
        return _Reason(Cause.LAUNCH_RESOURCES, text, "Use smaller tiles or fewer pipeline stages.")
    if not limits.threads_per_block:  # the driver would not say what the kernel needs
        return None
    if launch.shared_bytes > limits.dynamic_shared_bytes:
        text = _over(
            "its dynamic shared memory in bytes", launch.shared_bytes, limits.dynamic_shared_bytes, "the kernel"
        )
        advice = (
            "Before the launch, raise the kernel's cudaFuncAttributeMaxDynamicSharedMemorySize with "
            f"cudaFuncSetAttribute: this GPU allows {counted(device.shared_bytes, 'byte')} in all."
        )
        return _Reason(Cause.LAUNCH_RESOURCES, text, advice)
    if threads > limits.threads_per_block:
        return _too_many_threads(threads, device, limits)
    resident = limits.resident_blocks * device.multiprocessors
    if launch.result == codes.COOPERATIVE_TOO_LARGE and math.prod(launch.grid) > resident > 0:
        text = _over("the number of blocks in this cooperative launch", math.prod(launch.grid), resident)
        return _Reason(Cause.LAUNCH_CONFIG, text, "Launch no more blocks than fit at once, and loop in the kernel.")
    return None


def _too_many_threads(threads: int, device: Device, limits: _Limits) -> _Reason:
    advice = (
        f"Use at most {limits.threads_per_block:,} threads in a block, or build it with __launch_bounds__({threads})."
    )
    # Registers are handed out to whole warps, eight for each thread at a time.
    registers = math.ceil(threads / 32) * 32 * math.ceil(limits.registers / 8) * 8
    if registers > device.registers_per_block:
        what = f"the number of registers for {threads:,} threads of {limits.registers} each"
        return _Reason(Cause.LAUNCH_RESOURCES, _over(what, registers, device.registers_per_block), advice)
    text = _over("the number of threads in a block", threads, limits.threads_per_block, "the kernel as it was built")
    return _Reason(Cause.LAUNCH_CONFIG, text, advice)

"""Rule out earlier errors that cannot have caused an AI Core error. The signatures' rules say which can."""

import re
from collections.abc import Sequence

from firstfault.judge.order import far_apart
from firstfault.logs.job import Hit, Job
from firstfault.model.cause import Cause
from firstfault.model.event import Event, Role, Witness
from firstfault.model.tag import Tag
from firstfault.model.wording import counted
from firstfault.platforms.ascend.analysis.inquiry import DEBUG_LOG, DEVICE_LOGS, Inquiry
from firstfault.platforms.ascend.kinds import NpuKind
from firstfault.platforms.ascend.log_parsing.sightings import Sighting

_CLOCK_OFFSETS = (0, 8 * 3600, -8 * 3600)  # a device often keeps UTC while its host keeps China's time
_EVENT_BEFORE, _EVENT_AFTER = 1800, 60  # seconds; the device may report an event just after the task that met it
_HANDLED_AFTER = 120  # seconds that a process went on after a call was refused
_REFUSALS = (Cause.DEVICE_OUT_OF_MEMORY, Cause.INVALID_API_USE)
_PROBES = ("ACL_ERROR_RT_FEATURE_NOT_SUPPORT", "ACL_ERROR_REPEAT_INITIALIZE")  # frameworks try these and go on
_OPENINGS = ("ascend.task-failed", "ascend.core", "ascend.core-extension", "ascend.kernel-failed")
_EVENT_LOG = re.compile(r"\bevent[^/\\]*\.log|hisi_logs")
_DEVICES_PER_SYSTEM = 4  # on the 910A, whose logs number the devices within each system
_SYSTEM = re.compile(r"dev-os-(\d+)")


def run(inquiry: Inquiry, sighting: Sighting, job: Job) -> None:
    for hit in job.hits:
        if hit.event and hit.event is not sighting.event:
            _weigh(hit, hit.event, sighting)
    if sighting.in_plog:
        _show_unrecognised(inquiry, sighting, job.hits)
    else:
        inquiry.lacks("earlier errors that the program did not print", DEBUG_LOG)
    if not any(_EVENT_LOG.search(log.source.name) for log in job.logs) and not job.of("ascend.event"):
        inquiry.lacks("hardware events", DEVICE_LOGS)


def _weigh(hit: Hit, event: Event, sighting: Sighting) -> None:
    """Turn into warnings the events of another time or device, and the failures that the process outlived."""
    fault = sighting.event
    if event.witness is Witness.SYSTEM_LOG and NpuKind.HARDWARE in event.rule_kinds:
        event.outlived |= not (_is_near(event, fault) and _is_same_device(hit, sighting))
    elif event.time is not None and fault.time is not None and event.time < fault.time:
        own = _is_same_process(hit, sighting.hit)
        refusal = event.fault.cause in _REFUSALS and event.role is not Role.FAULT
        event.outlived |= far_apart(event, fault) or (own and refusal and fault.time - event.time > _HANDLED_AFTER)
        if own and sighting.in_plog and hit.line.pid is not None and not event.outlived:
            _keep_its_place(event, fault)


def _keep_its_place(event: Event, fault: Event) -> None:
    """A console prints its echoes first, but a plog is in order: what came before the fault is no echo of it."""
    if event.fault.code in _PROBES:
        event.outlived = True
    elif event.fault.cause is Cause.INVALID_API_USE and NpuKind.VAGUE in event.rule_kinds:
        event.rule_kinds = event.rule_kinds - {NpuKind.VAGUE} | {NpuKind.EXACT}
    elif {NpuKind.EXACT, NpuKind.VICTIM} <= event.rule_kinds and fault.fault.cause is not Cause.KERNEL_TIMEOUT:
        event.rule_kinds -= {NpuKind.VICTIM}
        event.tags -= {Tag.VICTIM}


def _show_unrecognised(inquiry: Inquiry, sighting: Sighting, hits: Sequence[Hit]) -> None:
    """An error that no signature knows is not blamed, but the reader should see it."""
    timed = [hit for hit in hits if hit.line.time and hit.line.pid and _is_same_process(hit, sighting.hit)]
    began = min((hit.line.time or "" for hit in timed if hit.signature.id in _OPENINGS), default="")
    before = [hit for hit in timed if hit.signature.id == "ascend.other-error" and (hit.line.time or "") < began]
    if first := min(before, key=lambda hit: hit.line.time or "", default=None):
        errors = counted(sum(hit.count for hit in before), "error")
        text = f"the process logged {errors} of unknown meaning before the task failed, the first at {first.line.time}"
        inquiry.note("earlier", text, [first.location.text or ""], first.location)


def _is_same_process(hit: Hit, other: Hit) -> bool:
    return hit.line.same_writer(other.line) and (hit.log is other.log or hit.line.pid is not None)


def _is_near(event: Event, fault: Event) -> bool:
    if event.time is None or fault.time is None:
        return True
    return any(-_EVENT_AFTER <= fault.time - event.time + offset <= _EVENT_BEFORE for offset in _CLOCK_OFFSETS)


def _is_same_device(hit: Hit, sighting: Sighting) -> bool:
    device = hit.event.fault.device if hit.event else None
    core = next(iter(sighting.incident.cores), None)
    if not isinstance(device, int) or core is None or core.chip is None:
        return True
    physical = {core.chip, 2 * core.chip + (core.die or 0)} if core.die else {core.chip}
    if system := _SYSTEM.search(hit.log.source.name):
        return int(system[1]) in physical or device in physical | {core.chip % _DEVICES_PER_SYSTEM}
    return device in physical

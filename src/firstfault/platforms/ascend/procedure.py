"""Huawei's procedure for an AI Core error, from the lines that matched to the findings."""

import math
from collections.abc import Sequence

from firstfault.logs.job import Hit, Job
from firstfault.model.cause import Cause
from firstfault.model.event import Event, Role, Witness
from firstfault.model.fault import Fault, Note
from firstfault.platforms.ascend.analysis import arguments, data, earlier, error_type, instruction, task, tensors
from firstfault.platforms.ascend.analysis.inquiry import Inquiry
from firstfault.platforms.ascend.bundle import Bundle
from firstfault.platforms.ascend.kinds import NpuKind
from firstfault.platforms.ascend.log_parsing import (
    console,
    details,
    mindspore,
    msaicerr,
    noise,
    ranks,
    reasons,
    sightings,
)
from firstfault.platforms.ascend.log_parsing.sightings import Sighting

_NO_FILES = Bundle({})


def run(job: Job, hits: Sequence[Hit]) -> None:
    bundle = Bundle({source.path: source.name for source in job.sources if not source.is_log})
    hits = noise.drop(job, hits)
    console.attribute(job.hits)
    ranks.attribute(hits)
    reasons.bring_forward(hits)
    mindspore.name_nodes(hits)
    seen = sightings.gather(hits) or _from_msaicerr(job) or _from_black_box(job)
    first = min(seen, key=lambda sighting: sighting.event.time or math.inf, default=None)
    for sighting in seen:
        if sighting is not first:
            _identify(Inquiry(sighting.incident, _NO_FILES, sighting.event))
    if first:
        details.add(first, job)
        _investigate(job, first, Inquiry(first.incident, bundle, first.event))
    elif bundle.dumps:
        from firstfault.platforms.ascend.analysis import overflow

        job.findings.extend(overflow.search(bundle))


def _from_msaicerr(job: Job) -> list[Sighting]:
    reports = job.of("ascend.msaicerr-report")
    return [Sighting(hit, hit.event, msaicerr.incident_in(hit, hit.event)) for hit in reports if hit.event]


def _from_black_box(job: Job) -> list[Sighting]:
    """With only the device's log, its registers are the one account of the fault."""
    for hit in job.of("ascend.black-box"):
        if (box := details.black_box(hit)) and box.cores:
            fault = Fault(cause=Cause.UNKNOWN_DEVICE_ERROR, summary="", log=hit.location)
            kinds = frozenset({NpuKind.EXACT, NpuKind.AI_CORE})
            hit.event = Event(
                fault=fault, role=Role.FAULT, witness=Witness.SYSTEM_LOG, rule_kinds=kinds, position=hit.position
            )
            sighting = Sighting(hit, hit.event)
            incident = sighting.incident
            incident.cores = [state.report(box.device) for state in box.cores]
            incident.device, incident.stream, incident.task, incident.black_box = box.device, box.stream, box.task, box
            return [sighting]
    return []


def _identify(inquiry: Inquiry) -> None:
    task.name(inquiry)
    error_type.run(inquiry)
    task.run(inquiry)
    instruction.run(inquiry)


def _investigate(job: Job, sighting: Sighting, inquiry: Inquiry) -> None:
    """The files are read for the earliest fault only: the others follow from it or repeat it."""
    _identify(inquiry)
    earlier.run(inquiry, sighting, job)
    for step in (tensors.run, arguments.run, data.run, _overflow, _reproduce):
        step(inquiry)
    inquiry.findings.not_checked += inquiry.not_checked()
    job.findings.extend(inquiry.findings)


def _overflow(inquiry: Inquiry) -> None:
    """Training survives overflows, so one that came before a crash is evidence rather than the fault."""
    if not inquiry.bundle.dumps.keys() - {inquiry.dump_path}:
        return
    from firstfault.platforms.ascend.analysis import overflow

    found = overflow.search(inquiry.bundle, skip=inquiry.dump_path)
    for event in found.events:
        inquiry.event.evidence += [Note(event.fault.summary, "overflow", event.fault.certainty), *event.evidence]
    inquiry.findings.not_checked += found.gaps + found.not_checked


def _reproduce(inquiry: Inquiry) -> None:
    if inquiry.dump is None:
        inquiry.lacks("a single-operator reproducer", data.dump_supply(inquiry))
        return
    from firstfault.platforms.ascend.analysis import capsule

    capsule.write(inquiry, inquiry.dump)

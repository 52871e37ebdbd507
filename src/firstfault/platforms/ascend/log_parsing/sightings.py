"""Join the lines of one failed task, whatever the number of its cores, into one event."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import groupby

from msgspec import Struct, field
from msgspec.structs import replace

from firstfault.logs.job import Hit
from firstfault.model.event import Event
from firstfault.platforms.ascend.aicore import report
from firstfault.platforms.ascend.log_parsing.incident import Incident

_CORE, _EXTENSION, _TASK = "ascend.core", "ascend.core-extension", "ascend.kernel-failed"
_PARTS = ("ascend.assertion", "ascend.task-failed")  # of the same event, though printed seconds apart
_PLOG = re.compile(r"\[ERROR\] ?RUNTIME\(")
_REGISTERS = re.compile(r",? (?:dump info|errorStr|error string|report_stream_id).*")
_SAME_FAULT = 60  # seconds; an assertion is printed only once the task's tensors have been dumped
_SAME_MOMENT = 2
_NEARBY = 300  # lines, where there are no times
_RIVALS = 16  # tasks on each side of a line, since ranks that share a log interleave


class Sighting(Struct):
    """One log's account of a failed task. `hit` is the line that the event points at."""

    hit: Hit
    event: Event
    incident: Incident = field(default_factory=Incident)
    last: Hit | None = None

    @property
    def in_plog(self) -> bool:
        return bool(_PLOG.search(self.hit.line.text))


def gather(hits: Sequence[Hit]) -> list[Sighting]:
    """Leaves an event on one hit of each failed task, and takes it from the others."""
    found: list[Sighting] = []
    for _, group in groupby(hits, key=lambda hit: id(hit.log)):
        of_log = list(group)
        in_log = list(_in_one_log(of_log))
        _add_context(in_log, of_log)
        found += in_log
    return _without_console_copies(found)


def _in_one_log(hits: Sequence[Hit]) -> Iterator[Sighting]:
    current: dict[tuple[int | None, int | None], Sighting] = {}
    latest: Sighting | None = None
    for hit in hits:
        if hit.event is None or hit.signature.id not in (_CORE, _EXTENSION, _TASK):
            continue
        writer = (hit.line.rank, hit.line.pid)
        sighting = current.get(writer)
        if hit.signature.id == _EXTENSION and writer == (None, None) and latest and _distance(hit, latest) <= 2:
            sighting = latest  # The newest runtime writes both lines as one record, with one prefix.
        if sighting is None or _begins_another(sighting, hit):
            sighting = current[writer] = Sighting(hit, hit.event)
            sighting.incident.when, hit.event.count = hit.line.time, 1
            hit.event.fault.log = replace(hit.location, text=_REGISTERS.sub("", hit.location.text or ""))
            yield sighting
        else:
            hit.event = None
        latest, sighting.last = sighting, hit
        sighting.incident.absorb(hit.line.text)
        if hit.signature.id == _EXTENSION and "subErrType" not in hit.line.text:
            _add_wrapped_lines(sighting.incident, hit)


def _begins_another(sighting: Sighting, hit: Hit) -> bool:
    if _gap(sighting, hit) > _SAME_FAULT:
        return True
    incident = sighting.incident
    if hit.signature.id != _CORE or incident.task is None or not incident.cores:
        return False
    # The task's line comes after all of its cores'.
    core = report.parse(hit.line.text)
    return core is not None and all(core.serial != known.serial for known in incident.cores)


def _add_wrapped_lines(incident: Incident, hit: Hit) -> None:
    """Some of the runtime's error texts hold a line break."""
    for line in hit.after(2):
        if "core id is" in line.text:
            return
        if incident.cores:
            report.extend(incident.cores[-1], line.text)


def _gap(sighting: Sighting, hit: Hit) -> float:
    times = (sighting.event.time, hit.event.time if hit.event and hit.line.time else None)
    return 0 if times[0] is None or times[1] is None else abs(times[0] - times[1])


def _add_context(sightings: Sequence[Sighting], hits: Sequence[Hit]) -> None:
    """Give each assertion and return code to the nearest task. A console prints them above it, a plog below."""
    if not sightings:
        return
    starts = [sighting.hit.line.number for sighting in sightings]
    for hit in hits:
        if hit.signature.id not in _PARTS and not hit.signature.id.startswith("acl."):
            continue
        at = bisect_right(starts, hit.line.number)
        near = [each for each in sightings[max(at - _RIVALS, 0) : at + _RIVALS] if _may_belong(hit, each)]
        if sighting := min(near, key=lambda each: _distance(hit, each), default=None):
            sighting.incident.absorb(hit.line.text)
            if hit.signature.id in _PARTS:
                hit.event = None


def _distance(hit: Hit, sighting: Sighting) -> int:
    first, last = sighting.hit.line.number, (sighting.last or sighting.hit).line.number
    return max(first - hit.line.number, hit.line.number - last, 0)


def _may_belong(hit: Hit, sighting: Sighting) -> bool:
    line, other = hit.line, sighting.hit.line
    if any(None not in pair and pair[0] != pair[1] for pair in ((line.rank, other.rank), (line.pid, other.pid))):
        return False
    if sighting.in_plog:
        return _gap(sighting, hit) <= _SAME_FAULT
    return _distance(hit, sighting) <= _NEARBY


def _without_console_copies(sightings: list[Sighting]) -> list[Sighting]:
    """Where the plog and the console both tell of a fault, the plog says more, and the console knows the rank."""
    in_plogs = {_identity(sighting): sighting for sighting in sightings if sighting.in_plog and sighting.incident.cores}
    kept = []
    for sighting in sightings:
        original = None if sighting.in_plog else in_plogs.get(_identity(sighting))
        if original is None or _gap(original, sighting.hit) > _SAME_MOMENT:
            kept.append(sighting)
            continue
        if original.event.fault.rank is None:
            original.event.fault.rank = sighting.event.fault.rank
        sighting.hit.event = None
    return kept


def _identity(sighting: Sighting) -> tuple[int | None, ...]:
    cores = sighting.incident.cores
    return (cores[0].chip, cores[0].die, cores[0].serial, cores[0].registers.get("pc start")) if cores else ()

"""Finds what a verdict with no fault must still say: how the logs end, and whether the work left the device."""

from collections.abc import Iterator

from firstfault.logs.advice import Adviser
from firstfault.logs.job import Hit, Job, Log
from firstfault.logs.to_event import steps_of, summary_of
from firstfault.model.event import Caveat
from firstfault.model.fault import Note, Step
from firstfault.model.tag import Tag

_CLOSING_LINES = 3
_LINES_OF_A_WAIT = 12  # a second wait this near makes a loop of it


def caveats(job: Job, adviser: Adviser) -> Iterator[Caveat]:
    hits = [hit for log in job.logs for hit in log.hits]
    for hit in {hit.signature.id: hit for hit in reversed(hits) if Tag.HEADLINE in hit.signature.tags}.values():
        yield _caveat(hit, adviser)
    if job.is_watched:
        return
    finished = any(hit.signature.role == "finish" for hit in hits)
    if stall := next(filter(None, map(_stall, job.logs)), None):
        yield _caveat(stall, adviser)
    elif job.logs:
        yield Caveat("a normal end was seen" if finished else "no normal end was seen")


def _caveat(hit: Hit, adviser: Adviser) -> Caveat:
    hit.advice = hit.signature.advice
    steps = adviser.steps(hit, [Step(step.text, action=step.action) for step in steps_of(hit.advice)])
    is_stall = Tag.WAITING in hit.signature.tags
    note = Note(hit.location.text or "", "waiting" if is_stall else "says", log=hit.location)
    return Caveat(summary_of(hit), [note], steps, is_stall)


def _stall(log: Log) -> Hit | None:
    """Return the last line that waits, if the log ends there. One wait, among other lines, is no stall."""
    waits = [hit for hit in log.hits if Tag.WAITING in hit.signature.tags]
    if not waits:
        return None
    last, closing = waits[-1], [line.number for line in log.last_lines(_CLOSING_LINES)]
    goes_on = (hit for hit in log.hits if hit.signature.role == "finish" or Tag.READY in hit.signature.tags)
    if any(position > last.position for position in (*log.progress, *(hit.position for hit in goes_on))):
        return None
    repeats = sum(1 for hit in waits if last.line.number - hit.line.number <= _LINES_OF_A_WAIT)
    return last if last.line.number in (closing if repeats > 1 else closing[:1]) else None

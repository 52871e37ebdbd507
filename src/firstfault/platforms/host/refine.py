"""Attach an error's Python traceback, and decide whether the call that reported it caused it."""

import re
from collections import Counter

from firstfault.logs.job import Hit, Job, Log
from firstfault.logs.to_event import shortened
from firstfault.model.cause import Cause, Certainty
from firstfault.model.event import Event, Role, Witness
from firstfault.model.fault import Fault, Location, Note, Step
from firstfault.model.label import Label
from firstfault.model.tag import Tag
from firstfault.platforms.host.last_words import add_last_words
from firstfault.platforms.host.raisers import add_raiser
from firstfault.platforms.host.ranks import add_ranks
from firstfault.platforms.host.series import judge_series
from firstfault.platforms.host.source_lines import add_source_line
from firstfault.platforms.host.tracebacks import Traceback, exception_below, is_cut_off, traceback_above

_TRACEBACKS_READ = 48  # of one signature, from each end of the job
_LINES_OF_A_SEARCH = 30
_DEVICE_FOUND = re.compile(
    r"(?i)^\W*(?:device #?\d+ ?: +(?!.*(?:skipped|error|not))\w|using (?:\w+ )?device|device name)"
)
_CATCH_ALL = re.compile(r"(?:\w+\.)*(?:Runtime|Assertion|OS|System|Value|Accelerator)?(?:Error|Exception)")
_EXCEPTION_START = re.compile(r"\W*[\w.]*[A-Z]\w*(?:Error|Exception|Interrupt|Resources)\b")


def refine(job: Job) -> None:
    totals = Counter(hit.signature.id for hit in job.hits)
    seen: Counter[str] = Counter()
    for log in job.logs:
        previous = None
        for hit in log.hits:
            seen[name := hit.signature.id] += 1
            if min(seen[name], totals[name] - seen[name]) > _TRACEBACKS_READ:
                continue
            if name == "python.traceback":
                _add_unusual_exception(hit, log)
                if is_cut_off(hit):
                    job.findings.failures.append(Note("the log ends inside a traceback", log=hit.location))
            elif hit.event and hit.event.witness is Witness.JOB_LOG and _read_context(hit, hit.event, previous):
                previous = hit
        add_ranks(log)
        judge_series(log)
        add_last_words(log, job.findings)
        for hit in log.hits[:_TRACEBACKS_READ]:
            add_source_line(hit)


def _read_context(hit: Hit, event: Event, previous: Hit | None) -> bool:
    """Says whether the line ends a traceback."""
    if Tag.PROBE in event.tags and any(_DEVICE_FOUND.search(line.message) for line in hit.after(_LINES_OF_A_SEARCH)):
        event.outlived = True
    is_exception = _EXCEPTION_START.match(hit.line.message) is not None
    traceback = traceback_above(hit) if is_exception or Tag.EXCEPTION in event.tags else None
    if _CATCH_ALL.fullmatch(hit.fields.get("type", "")):
        event.tags |= {Tag.CATCH_ALL}
    if Tag.EXCEPTION in event.tags and Tag.DEFAULT in event.tags:
        add_raiser(event, traceback)
    if Tag.ASYNCHRONOUS in event.tags:
        event.evidence.append(_surfaced(traceback))
    if is_exception and event.role is Role.SUSPECT and hit.line.level in (None, "E", "C", "F"):
        event.role = Role.ERROR
    if traceback is None:
        if Tag.EXCEPTION in event.tags and not is_exception:
            event.role = Role.SUSPECT  # only quoted in some other message
        if Tag.EXCEPTION in event.tags:
            event.tags |= {Tag.NO_TRACEBACK}
        return False
    if traceback.is_ignored and event.role is not Role.FAULT:
        event.role = Role.HINT
    hit.final = traceback.reached_the_top and not hit.fields.get("type", "").endswith(("ImportError", "NotFoundError"))
    _place(event, traceback)
    if traceback.is_chained and previous and previous.event and previous.line.same_writer(hit.line):
        _join(previous, hit, event)
    return True


def _place(event: Event, traceback: Traceback) -> None:
    fault = event.fault
    if Tag.ASYNCHRONOUS not in event.tags:
        fault.source = fault.source or traceback.users_frame
    for frame in traceback.frames[:2]:  # PyOpenCL names the function that launches a kernel after it
        if launcher := re.fullmatch(r"enqueue_knl_(\w+)", frame.function or ""):
            fault.kernel = launcher[1]


def _join(handled: Hit, raised: Hit, event: Event) -> None:
    """One exception was raised while handling another. The first is the fault, unless only the second says why."""
    assert handled.event
    handled.final |= raised.final
    if (
        Tag.EXCEPTION in handled.event.tags
        and Tag.EXCEPTION not in event.tags
        and event.role in (Role.FAULT, Role.ERROR)
    ):
        handled.event.role = Role.SYMPTOM


def _surfaced(traceback: Traceback | None) -> Note:
    frame = traceback and (traceback.users_frame or next(iter(traceback.frames), None))
    call = "the call that reported it"
    if frame:
        call = f"the call at {frame}" + (f", `{frame.text}`," if frame.text else "")
    text = f"kernels run asynchronously, so {call} may be innocent: it is only where an earlier launch's error surfaced"
    return Note(text, Label.SURFACED, Certainty.INFERRED)


def _add_unusual_exception(header: Hit, log: Log) -> None:
    """An exception whose name does not end in Error has no signature, so its traceback stands for it."""
    line = exception_below(header)
    if line is None or any(hit.line.number == line.number and not _says_nothing(hit) for hit in log.hits):
        return
    header.event = Event(
        fault=Fault(
            cause=Cause.HOST_EXCEPTION,
            summary=shortened(line.message),
            certainty=Certainty.INFERRED,
            rank=log.rank if line.rank is None else line.rank,
            pid=line.pid,
            log=Location(log.source.name, line.number, shortened(line.message)),
        ),
        role=Role.SUSPECT if line.level in ("D", "I", "W") else Role.ERROR,
        witness=Witness.JOB_LOG,
        tags=frozenset({Tag.EXCEPTION, Tag.DEFAULT}),
        position=header.position,
        next_steps=[Step("Read the exception at the end of that traceback, and the lines printed just before it.")],
    )
    add_raiser(header.event, None)
    if any(later.line.number > line.number and _is_chained_to(later, line.number) for later in log.hits[:200]):
        header.event.role = Role.SUSPECT  # such as queue.Empty, on the way to the error that says why


def _says_nothing(hit: Hit) -> bool:
    return hit.signature.role == "fact" or hit.signature.id == "job.trouble"


def _is_chained_to(header: Hit, line_number: int) -> bool:
    if header.signature.id != "python.traceback" or header.line.number > line_number + 4:
        return False
    return any("above exception" in line.text for line in header.before(1))

"""Shows a bare signal or exit status with the unexplained lines just before it, and takes a refusal among them."""

import re

from firstfault.logs.job import Hit, Log
from firstfault.logs.lines import Line
from firstfault.logs.outlived import STACK_OR_RULE
from firstfault.logs.to_event import shortened
from firstfault.model.cause import Cause, Certainty
from firstfault.model.event import Event, Findings, Role, Witness
from firstfault.model.fault import Fault, Location, Note, Step
from firstfault.model.tag import Tag

_LINES_SOUGHT = 60
_LINES_SHOWN = 4
_LINES_OF_A_PARAGRAPH = 12
_DEATHS_READ = 8
_REFUSAL = re.compile(
    r"(?i)\b(?:please (?!wait|cite|see|note|visit|report|check the)|must (?:be|have|not)|cannot|can't|unable to|"
    r"not (?:supported|allowed|found|valid|enough)|unsupported|invalid|illegal|too (?:small|large|big|many|few)|"
    r"does not exist|no such)"
)


def add_last_words(log: Log, findings: Findings) -> None:
    deaths = [hit for hit in log.hits if hit.event and Tag.BARE_DEATH in hit.event.tags]
    exits = [hit for hit in log.hits if Tag.EXIT in hit.signature.tags]
    if not (deaths or exits):
        return
    known = {hit.line.number for hit in log.hits if hit.event or hit.signature.role == "symptom"}
    for hit in deaths[:_DEATHS_READ]:
        if hit.event and (lines := _unexplained_before(hit, known)[:_LINES_SHOWN]):
            quoted = [shortened(line.message.strip()) for line in reversed(lines)]
            hit.event.evidence.append(
                Note("the last lines before it", "before", log=_place(lines[0], log), lines=quoted)
            )
    if exits and not any(hit.event and hit.event.role is not Role.HINT for hit in log.hits):
        _take_refusal(exits[0], _unexplained_before(exits[0], known), findings)


def _unexplained_before(hit: Hit, known: set[int]) -> list[Line]:
    """Nearest first."""
    return [
        line
        for line in hit.before(_LINES_SOUGHT)
        if line.number not in known and not STACK_OR_RULE.search(line.message)
    ]


def _take_refusal(exit_line: Hit, lines: list[Line], findings: Findings) -> None:
    """A program that refuses its input may do so without any word like "error"."""
    flush = (index for index, line in enumerate(lines[:_LINES_OF_A_PARAGRAPH]) if not line.message.startswith(" "))
    paragraph = lines[: next(flush, 0) + 1][::-1]
    text = " ".join(" ".join(line.message for line in paragraph).split())
    if not paragraph or paragraph[0].is_quiet or not _REFUSAL.search(text):
        return
    summary = shortened(f"the program refused to go on: {text}")
    place = _place(paragraph[0], exit_line.log)
    findings.events.append(
        Event(
            fault=Fault(cause=Cause.HOST_EXCEPTION, summary=summary, certainty=Certainty.INFERRED, log=place),
            role=Role.SUSPECT,
            witness=Witness.JOB_LOG,
            tags=frozenset({Tag.CATCH_ALL, Tag.LAST_RESORT}),
            position=exit_line.position,
            evidence=[Note("it is the last thing printed before the failing exit", "why", Certainty.INFERRED)],
            next_steps=[Step(f'Do what the message asks: "{text[:600]}"')],
        )
    )


def _place(line: Line, log: Log) -> Location:
    return Location(log.source.name, line.number, shortened(line.message.strip()))

"""Scan a job's logs, and turn the matches into findings."""

from collections.abc import Callable, Sequence

from firstfault.logs import project
from firstfault.logs.blocks import Block
from firstfault.logs.catalogue import Catalogue, groups, regex
from firstfault.logs.clock import set_times
from firstfault.logs.inputs import reason
from firstfault.logs.job import Hit, Job, Log
from firstfault.logs.lines import whole_number
from firstfault.logs.outlived import OutlivedCheck
from firstfault.logs.scanner import Scanner
from firstfault.logs.source import Source
from firstfault.logs.to_event import describe, summary_of
from firstfault.model.event import Findings, Role
from firstfault.model.fault import Note
from firstfault.model.wording import counted


def scan(sources: Sequence[Source], findings: Findings, catalogue: Catalogue, seen: Callable[[Block], None]) -> Job:
    job = Job(sources=list(sources), findings=findings)
    findings.rules += catalogue.content.rule
    findings.not_checked += catalogue.passed_over
    findings.gaps += [gap for gap in catalogue.gaps if gap not in findings.gaps]
    scanner = Scanner(catalogue, alone=len(sources) == 1)
    for source in sources:
        if source.is_log:
            log = Log(source=source)
            try:
                scanner.scan(log, seen)
            except OSError as error:
                source.damage = reason(error)
            if source.damage:
                how = "whole" if source.layout or source.is_notebook else f"past line {log.lines:,}"
                findings.gaps.append(f"{source.name} could not be read {how}: {source.damage}")
            job.logs.append(log)
            job.hits += log.hits
    if scanner.overwhelmed:
        findings.not_checked.append("differences between later errors of one pattern: there were too many to examine")
    if all(log.is_untroubled for log in job.logs):
        job.hits = []
        return job
    for log in job.logs:
        log.rank = _rank_in_name(log.source.name, catalogue)
    if ignored := sum(hit.count for hit in job.hits if hit.signature.role == "ignored"):
        findings.not_checked.append(f"{counted(ignored, 'line')} that {project.NAME} ignores")
    for hit in job.hits:
        describe(hit, catalogue)
    set_times(job)
    return job


def _rank_in_name(name: str, catalogue: Catalogue) -> int | None:
    found = (regex(pattern.match).search(name.replace("\\", "/")) for pattern in catalogue.content.file_name)
    return next((whole_number(groups(match).get("rank")) for match in found if match), None)


def conclude(job: Job) -> None:
    """Move the hits, as the platforms have left them, into the findings."""
    if job.hits:
        _settle(job)
    lines = counted(sum(log.lines for log in job.logs), "line")
    job.findings.checked.append(f"{lines} of {'log' if len(job.logs) == 1 else counted(len(job.logs), 'log')}")


def _settle(job: Job) -> None:
    findings = job.findings
    aftermaths = [OutlivedCheck(log) for log in job.logs]
    finished = any(aftermath.finished for aftermath in aftermaths)
    for log, aftermath in zip(job.logs, aftermaths, strict=True):
        for hit in log.hits:
            if event := hit.event:
                aftermath.settle(hit, event)
                # Another log may hold the finish: a job's standard output, beside its errors or its host's log.
                if finished and event.role is Role.SUSPECT and not aftermath.finished:
                    event.role = Role.HINT
                findings.events.append(event)
            elif _is_unexplained(hit) and not aftermath.went_on(hit, Role(hit.signature.role)):
                note = Note(summary_of(hit), log=hit.location, count=hit.count)
                if hit.signature.role == "symptom":
                    findings.failures.append(note)
                elif not finished and not hit.line.is_quiet and aftermath.fails_soon(hit):
                    findings.suspects.append(note)


def _is_unexplained(hit: Hit) -> bool:
    signature = hit.signature
    return signature.role in ("symptom", "suspect") and signature.cause is None and signature.table is None

"""Scan logs with every platform's signatures and refiners."""

from collections.abc import Callable, Iterable
from functools import lru_cache
from os import PathLike
from pathlib import Path

from firstfault.logs import engine, project
from firstfault.logs.blocks import Block
from firstfault.logs.catalogue import Catalogue, load
from firstfault.logs.job import Job
from firstfault.logs.source import Source
from firstfault.model.cause import Action
from firstfault.model.event import Findings
from firstfault.platforms import registry


def catalogue() -> Catalogue:
    """The built-in signatures, and those of the working folder's project."""
    project_file, passed_over = project.find()
    signatures = _catalogue(project_file, project_file.stat().st_mtime_ns if project_file else 0)
    signatures.passed_over = passed_over
    return signatures


@lru_cache(maxsize=2)
def _catalogue(project_file: Path | None, _last_edited: int) -> Catalogue:
    return load(registry.signature_files(), project_file)


def scan_logs(paths: Iterable[str | PathLike[str]]) -> Findings:
    """What the logs in a run's folder say: the program's output, or lines of the kernel's log."""
    findings = Findings()
    sources = [Source(name=str(path), path=Path(path)) for path in paths if Path(path).stat().st_size]
    if sources:
        scan_job(Job(sources=sources, findings=findings, is_watched=True), catalogue())
    for advised in (findings.events, findings.caveats):
        for each in advised:
            each.next_steps = [step for step in each.next_steps if step.action is not Action.RUN]
    return findings


def scan_job(job: Job, signatures: Catalogue, seen: Callable[[Block], None] = lambda _block: None) -> None:
    """Add to the job's findings. `seen` is shown each block that has been read."""
    engine.scan(job, signatures, seen)
    if job.hits or any(source.platform for source in job.sources):
        registry.each(lambda p: p.refine and p.refine()(job), job.findings.gaps, "the {} log analysis failed")
    engine.conclude(job, signatures)

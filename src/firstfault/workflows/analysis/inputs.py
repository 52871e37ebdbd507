"""Explain one job's files: saved runs, logs, and dumps or other files that a platform reads."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import asdict, replace

from firstfault.judge import judge
from firstfault.logs.blocks import Block
from firstfault.logs.inputs import Inputs
from firstfault.logs.scratch import Scratch
from firstfault.logs.source import Source
from firstfault.model.errors import InputError
from firstfault.model.event import Findings
from firstfault.model.fault import Location, Step
from firstfault.model.verdict import Verdict
from firstfault.model.wording import counted, first_few
from firstfault.platforms import registry
from firstfault.platforms.api import Platform
from firstfault.workflows.analysis import load_verdict

if TYPE_CHECKING:
    from firstfault.logs.catalogue import Catalogue

_listed = partial(first_few, most=8)


class Examiner:
    """Explains one job after another, reusing the loaded signatures and readers."""

    def __init__(self) -> None:
        self._gaps: list[str] = []  # platforms that failed while the current job was gathered

    @cached_property
    def signatures(self) -> "Catalogue":
        from firstfault.workflows.analysis.logs import catalogue

        return catalogue()

    def gather(self, names: Sequence[str], scratch: Scratch) -> Inputs:
        self._gaps.clear()
        inputs = Inputs(scratch, self)
        for name in names:
            inputs.add(name)
        if not self._gaps:
            _refuse_if_nothing_to_read(inputs, names)
        return inputs

    def claimant(self, name: str, head: bytes) -> str | None:
        def claim(platform: Platform) -> str | None:
            return platform.name if platform.artifacts and platform.artifacts().claims(name, head) else None

        return next(iter(registry.each(claim, self._gaps, "the {} files could not be recognised")), None)

    def is_saved_run(self, folder: Path) -> bool:
        from firstfault.recorded.attempts import stands_for_runs

        return stands_for_runs(folder)

    verdict_in_file = staticmethod(load_verdict.in_file)
    verdict_in_folder = staticmethod(load_verdict.in_folder)

    def verdict(self, inputs: Inputs, seen: Callable[[Block], None]) -> Verdict:
        """`seen` is shown each block of each log."""
        findings = self.findings(inputs, seen)
        verdict = _with_saved_runs(inputs, findings) if inputs.runs else judge(findings)
        if exports := {source.name: source.file_lines for source in inputs.sources if source.file_lines}:
            verdict = _with_file_lines(verdict, exports)  # only now: the judge's rules count lines of the text
        if inputs.verdicts:
            has_more = inputs.runs or inputs.unreadable or any(map(_is_read, inputs.sources))
            verdict = load_verdict.worst(verdict if has_more else None, inputs.verdicts)
        return with_names(verdict, inputs.renamed)  # type: ignore[no-any-return]

    def findings(self, inputs: Inputs, seen: Callable[[Block], None]) -> Findings:
        findings = Findings(gaps=list(dict.fromkeys(self._gaps)))
        if binary := _binary(inputs):
            findings.not_checked.append(f"{counted(len(binary), 'binary file')}: {_listed(binary)}")
        if inputs.unreadable:
            findings.gaps.append(f"could not read {_listed(inputs.unreadable)}")
        has_logs = any(source.is_log for source in inputs.sources)

        def read(platform: Platform) -> None:
            paths = [source.path for source in inputs.sources if source.platform == platform.name]
            if paths and platform.artifacts and not (has_logs and platform.refine_reads_artifacts):
                findings.extend(platform.artifacts().read(paths))

        registry.each(read, findings.gaps, "the {} files could not be read")
        if has_logs:
            from firstfault.logs.job import Job
            from firstfault.workflows.analysis.logs import scan_job

            scan_job(Job(sources=list(inputs.sources), findings=findings), self.signatures, seen)
        return findings


def _is_read(source: Source) -> bool:
    return source.is_log or source.platform is not None


def _with_saved_runs(inputs: Inputs, findings: Findings) -> Verdict:
    """`findings` are from the other evidence, such as a scheduler's log."""
    from firstfault.workflows.analysis.attempts import judge_saved

    try:
        verdict = judge_saved(inputs.runs, findings if inputs.sources or findings.gaps else None)
    except InputError as error:
        raise InputError(with_names(str(error), inputs.renamed), fix=error.fix) from error
    if verdict is None:
        raise InputError("the saved run was removed while it was being read")
    if any(str(run) in inputs.renamed for run in inputs.runs):
        verdict.run_folder = None
        if verdict.reproducer or any(step.command for step in verdict.next_steps):
            verdict.next_steps.insert(0, Step("Unpack the bundle first: the paths here lead into it."))
    return verdict


def _binary(inputs: Inputs) -> list[str]:
    return [source.name for source in inputs.sources if not _is_read(source)]


def _refuse_if_nothing_to_read(inputs: Inputs, names: Sequence[str]) -> None:
    if inputs.runs or inputs.verdicts or any(map(_is_read, inputs.sources)):
        return
    if inputs.unreadable:
        raise InputError(f"cannot read {_listed(inputs.unreadable)}")
    if binary := _binary(inputs):
        raise InputError(
            f"neither text nor a dump that firstfault knows: {_listed(binary)}",
            fix="give it the job's output, a kernel log, a GPU core dump or a saved run",
        )
    raise InputError(
        f"nothing to read: {_listed(inputs.empty or names)} {'is' if len(inputs.empty or names) == 1 else 'are'} empty",
        fix="errors usually go to standard error: capture them with 2>&1",
    )


def _with_file_lines(value: Any, exports: dict[str, Sequence[int]]) -> Any:
    """Turn each line number of an export's text into that of its file."""
    if isinstance(value, Location):
        lines = exports.get(value.file or "", ())
        return replace(value, line=lines[value.line - 1]) if value.line and value.line <= len(lines) else value
    if isinstance(value, list):
        return [_with_file_lines(item, exports) for item in value]
    if isinstance(value, msgspec.Struct):
        return replace(value, **{key: _with_file_lines(item, exports) for key, item in asdict(value).items()})
    return value


def with_names(value: Any, names: dict[str, str]) -> Any:
    """Put back the user's names for files that a platform read from a scratch copy."""
    if not names:
        return value
    if type(value) is str:
        for copy in sorted((copy for copy in names if copy in value), key=len, reverse=True):
            value = value.replace(copy, names[copy])
    elif isinstance(value, list):
        return [with_names(item, names) for item in value]
    elif isinstance(value, msgspec.Struct):
        return type(value)(**{key: with_names(item, names) for key, item in asdict(value).items()})
    return value

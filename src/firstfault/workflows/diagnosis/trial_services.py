"""What the other commands and the platforms make of a trial's output. Each is loaded only if a trial needs it."""

from pathlib import Path

from firstfault.model.verdict import Verdict
from firstfault.platforms import registry


def explain_output(output: Path) -> Verdict:
    from firstfault.judge import judge
    from firstfault.workflows.analysis.logs import scan_logs

    return judge(scan_logs([output]), exit_status=1)


def compare_results(rtol: float | None, atol: float | None, expected: Path, actual: Path) -> Verdict:
    from firstfault import comparison
    from firstfault.workflows.analysis.results import reading

    options = comparison.Options(comparison.Tolerance(rtol, atol), reading(None, None))
    return comparison.compare_results(expected, [actual], options)


def needs_the_recorder(output: bytes) -> bool:
    return any(text in output for platform in registry.PLATFORMS for text in platform.recorder_repairs)

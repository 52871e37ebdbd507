"""The `TrialServices` that `diagnose` gives its trials. Each imports what it needs only when it is called."""

from pathlib import Path

from firstfault.model.verdict import Verdict
from firstfault.platforms import registry
from firstfault.workflows.devices.health import take_reading as take_reading


def explain_output(output: Path) -> Verdict:
    from firstfault.judge import judge
    from firstfault.workflows.analysis.logs import scan_logs

    return judge(scan_logs([output]), exit_status=1)


def compare_results(expected: Path, actual: Path, rtol: float | None, atol: float | None) -> Verdict:
    from firstfault import comparison
    from firstfault.workflows.analysis.results import reading

    options = comparison.Options(comparison.Tolerance(rtol, atol), reading(None, None))
    return comparison.compare_results(expected, [actual], options)


def needs_the_recorder(output: bytes) -> bool:
    return any(text in output for platform in registry.PLATFORMS for text in platform.recorder_repairs)


def known_answers() -> Verdict:
    from firstfault.workflows.devices import inventory

    return inventory.known_answers()

"""What trials need from the layers above: reading output, comparing results and testing devices."""

from pathlib import Path
from typing import Protocol

from firstfault.hardware.reading import Reading
from firstfault.model.verdict import Verdict


class TrialServices(Protocol):
    """It is pickled and sent to a cluster's workers."""

    def explain_output(self, output: Path) -> Verdict: ...
    def compare_results(self, expected: Path, actual: Path, rtol: float | None, atol: float | None) -> Verdict: ...
    def needs_the_recorder(self, output: bytes) -> bool: ...  # to work around a driver's bug, as in a watched run
    def take_reading(self, log_after: float | None) -> Reading: ...
    def known_answers(self) -> Verdict: ...

"""Collect a test's reports from the watched process, and attach the verdict."""

import io
from typing import Literal

import pytest

from firstfault.model.cause import Certainty
from firstfault.model.fault import Note
from firstfault.model.verdict import Verdict
from firstfault.model.wording import bare_kernel_name
from firstfault.pytest_plugin.messages import Variant
from firstfault.report.terminal import show

Phase = Literal["setup", "call", "teardown"]
_MOST_VARIANTS = 5


class Reports:
    def __init__(self, item: pytest.Item) -> None:
        self.item = item
        self.received: list[pytest.TestReport] = []
        self._variants: dict[str, list[str]] = {}

    @property
    def failed(self) -> bool:
        return any(report.failed for report in self.received)

    def note_variant(self, variant: Variant) -> None:
        earlier = [] if variant.earlier_have_finished else self._variants.get(variant.kernel, [])
        self._variants[variant.kernel] = list(dict.fromkeys([*earlier, variant.text]))

    def text_of(self, verdict: Verdict) -> str:
        if variants := self._variants.get(bare_kernel_name(verdict.fault.kernel if verdict.fault else None) or ""):
            if len(variants) == 1:
                verdict.evidence.insert(0, Note(variants[0], "tuner"))
            else:
                text = f"one of the {len(variants)} that this test launched"
                verdict.evidence.insert(0, Note(text, "tuner", Certainty.INFERRED, lines=variants[-_MOST_VARIANTS:]))
        show(verdict, stream := io.StringIO())
        return stream.getvalue().rstrip()

    def annotate(self, text: str) -> None:
        next(report for report in self.received if report.failed).sections.append(("firstfault", text))

    def fail(self, text: str, *, finished: bool = True) -> None:
        """Make this the test's failure. If the process ended before the test, it is that of the phase under way."""
        phases = [report.when for report in self.received]
        if finished and self.received:
            report = next((r for r in reversed(self.received) if r.when == "call"), self.received[0])
        elif "setup" not in phases:
            report = self._add("setup")
        elif "call" not in phases and self.received[-1].passed:
            report = self._add("call")
        else:
            report = self._add("teardown")
        if report.failed and report.longreprtext:
            report.sections.insert(0, ("What the test itself raised", report.longreprtext))
        report.outcome, report.longrepr = "failed", text
        vars(report).pop("wasxfail", None)
        if self.received[-1].when != "teardown":
            self._add("teardown")

    def _add(self, phase: Phase) -> pytest.TestReport:
        keywords: dict[str, Literal[1]] = dict.fromkeys(self.item.keywords, 1)
        self.received.append(pytest.TestReport(self.item.nodeid, self.item.location, keywords, "passed", None, phase))
        return self.received[-1]

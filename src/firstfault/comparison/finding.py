"""The result of comparing one pair of entries, and its conversion to a verdict."""

from dataclasses import dataclass, field

from firstfault.comparison.wrong_set import WrongSet
from firstfault.model.cause import Cause, Outcome
from firstfault.model.comparison import Comparison
from firstfault.model.fault import Fault, Note, Step
from firstfault.model.verdict import Verdict


@dataclass
class Finding:
    outcome: Outcome
    summary: str
    comparison: Comparison = field(default_factory=Comparison)
    evidence: list[Note] = field(default_factory=list)
    warnings: list[Note] = field(default_factory=list)
    not_checked: list[str] = field(default_factory=list)
    next_steps: list[Step] = field(default_factory=list)
    wrong: WrongSet | None = None

    @property
    def differs(self) -> bool:
        return self.outcome is Outcome.FAULT

    def verdict(self) -> Verdict:
        return Verdict(
            outcome=self.outcome,
            summary=self.summary,
            fault=Fault(cause=Cause.WRONG_RESULT, summary=self.summary) if self.differs else None,
            evidence=self.evidence,
            warnings=self.warnings,
            not_checked=self.not_checked,
            next_steps=self.next_steps,
            comparison=self.comparison,
        )

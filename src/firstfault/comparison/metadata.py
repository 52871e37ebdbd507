"""Compare metadata, such as titles, comments and attributes, or list it as not checked."""

from collections.abc import Sequence

from firstfault.comparison.finding import Finding
from firstfault.model.cause import Outcome
from firstfault.model.fault import Note, Step

_MOST_LISTED = 3
_WIDTH_SHOWN = 40

IGNORE_METADATA = Step("If only the data matters, pass --ignore-metadata")


def add_difference(finding: Finding, summary: str, lines: Sequence[str], step: Step | None = None) -> None:
    """Record that metadata differs, which is a fault even if the data agrees."""
    if not finding.differs:
        agreed = "the data agrees, but " if finding.outcome is Outcome.CLEAN else ""
        finding.outcome, finding.summary = Outcome.FAULT, agreed + summary
        finding.next_steps += [step] if step else []
    finding.evidence.append(Note(summary, "also", lines=list(lines)))


def listed(items: Sequence[str]) -> str:
    """Quote the first few of some lines or names."""
    shown = ", ".join(
        repr(item[:_WIDTH_SHOWN] + ("..." if len(item) > _WIDTH_SHOWN else "")) for item in items[:_MOST_LISTED]
    )
    return shown + (f" and {len(items) - _MOST_LISTED:,} more" if len(items) > _MOST_LISTED else "")

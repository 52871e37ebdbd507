"""Compare the errors of several runs, to tell a deterministic error from one that varies."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from firstfault.comparison.arrays import RUN_AGAIN
from firstfault.comparison.finding import Finding
from firstfault.comparison.shapes.causes import fitting_repeats
from firstfault.model.cause import Certainty, Outcome
from firstfault.model.comparison import Repeats
from firstfault.model.fault import Note
from firstfault.model.label import Label

_MOST_LISTED = 8
_SAME_PLACES = 0.95  # values at the edge of the tolerance come and go with rounding
_OBSERVED = {
    Repeats.SAME: "the same error each time",
    Repeats.SAME_PLACES: "the same places are wrong each time, with other values",
    Repeats.MOVES: "the error moves between runs",
    Repeats.INTERMITTENT: "only some runs are wrong",
}
_VARIES = "these results cannot tell a changed seed or input from a race, unwritten memory or hardware"


def across_runs(names: Sequence[str], findings: Sequence[Finding], agree: Callable[[int, int], bool]) -> Finding:
    """`agree` compares two of the actual results with each other."""
    gaps = list(dict.fromkeys(gap for finding in findings for gap in finding.not_checked))
    findings = [replace(finding, not_checked=gaps) for finding in findings]
    wrong = [at for at, finding in enumerate(findings) if finding.differs]
    lines = [f"{name}: {finding.summary}" for name, finding in zip(names, findings, strict=True)][:_MOST_LISTED]
    doubtful = [at for at, finding in enumerate(findings) if finding.outcome is Outcome.INCONCLUSIVE]
    if not wrong:
        at = doubtful[0] if doubtful else 0
        shown = findings[at]
        summary = (
            f"{names[at]}: {shown.summary}" if doubtful else f"all {len(findings):,} results agree with the expected"
        )
        return replace(
            shown, summary=summary, evidence=[Note("one by one:", "runs", lines=lines), *shown.evidence[-1:]]
        )

    first = findings[wrong[0]]
    if len(wrong) + len(doubtful) < len(findings):
        repeats = Repeats.INTERMITTENT
    elif len(wrong) == 1:
        return replace(first, evidence=[*first.evidence, Note("no other could be judged:", "runs", lines=lines)])
    elif all(agree(wrong[0], other) for other in wrong[1:]):
        repeats = Repeats.SAME
    else:
        same_places = all(_same_places(first, findings[other]) for other in wrong[1:])
        repeats = Repeats.SAME_PLACES if same_places else Repeats.MOVES
    observed, meaning = _OBSERVED[repeats], _VARIES
    if repeats is Repeats.SAME:
        meaning = "a logic bug or a setting, since a race seldom repeats itself"
    elif repeats is Repeats.INTERMITTENT and all(
        agree(wrong[0], other) for other in range(len(names)) if other != wrong[0]
    ):
        meaning = "the runs agree with each other, so they share an error at the edge of the tolerance"
    elif repeats is Repeats.SAME_PLACES and first.wrong and 2 * first.wrong.count < first.wrong.size:
        meaning = "only those places read something that varies: unwritten memory, a race or random numbers"
    first.comparison.repeats = repeats
    notes = [
        Note(
            f"{len(wrong):,} of {len(findings):,} are wrong; the details above are of {names[wrong[0]]}",
            "runs",
            lines=lines,
        ),
        Note(f"{observed}: {meaning}", Label.REPEATS, Certainty.INFERRED),
    ]
    evidence = fitting_repeats(
        first.evidence, first.comparison.how, repeats=repeats in (Repeats.SAME, Repeats.SAME_PLACES)
    )
    steps = [step for step in first.next_steps if step != RUN_AGAIN]
    return replace(first, summary=f"{first.summary}; {observed}", evidence=[*evidence, *notes], next_steps=steps)


def _same_places(one: Finding, other: Finding) -> bool:
    if not (one.wrong and other.wrong) or one.wrong.shape != other.wrong.shape:
        return False
    most = max(one.wrong.count, other.wrong.count)
    return one.comparison.entry == other.comparison.entry and one.wrong.shared_with(other.wrong) >= _SAME_PLACES * most

"""Summarise a batch of replicas in one verdict."""

from collections.abc import Mapping, Sequence

from firstfault.comparison.replicas.units import Grouping
from firstfault.comparison.replicas.verdicts import ODD_ONE
from firstfault.comparison.replicas.vote import Vote
from firstfault.model.batch import Judged
from firstfault.model.cause import Cause, Certainty, Outcome
from firstfault.model.fault import Fault, Note, Step
from firstfault.model.label import Label
from firstfault.model.verdict import Verdict
from firstfault.model.wording import counted

_MOST_LISTED = 5
_NAME_THE_UNIT = Step("If these are not replicas, give the part of a path that names its unit: --unit '(wu[0-9]+)_'")
_BREAK_THE_TIE = Step("Compute the units with no majority once more, on another device")


def overview(grouping: Grouping, votes: Mapping[str, Vote], jobs: Sequence[Judged]) -> Verdict:
    odd = [job for job in jobs if job.verdict.fault]
    settled = {job.fields["unit"] for job in odd}
    split: dict[str, list[Judged]] = {u: [] for u, vote in votes.items() if len(vote.camps) > 1 and u not in settled}
    unjudged: list[Judged] = []
    for job in (job for job in jobs if job.verdict.outcome is Outcome.INCONCLUSIVE):
        split.get(job.fields.get("unit", ""), unjudged).append(job)
    backed = [vote for vote in votes.values() if vote.camps and len(vote.camps[0]) > 1]

    agreeing = sum(len(vote.camps) == 1 for vote in backed)
    parts = {"in agreement": agreeing, "with an odd one out": len(settled), "with no majority": len(split)}
    parts["not compared"] = len(votes) - sum(parts.values())
    summary = f"{counted(len(votes), 'work unit')}: " + ", ".join(f"{n:,} {what}" for what, n in parts.items() if n)
    summary += f"; the odd one is {odd[0].job}" if len(odd) == 1 else ""
    # Where nothing agrees, a grouping that was guessed from the names has nothing to stand on.
    doubtful = grouping.guessed and not odd and not backed
    grade = Certainty.INFERRED if grouping.guessed else Certainty.OBSERVED
    verdict = Verdict(outcome=Outcome.CLEAN, summary=summary)
    if odd or (split and not doubtful):
        verdict.outcome = Outcome.FAULT
        verdict.fault = Fault(cause=Cause.WRONG_RESULT, summary=summary, certainty=Certainty.INFERRED if odd else grade)
    elif not agreeing or any(vote.unjudged for vote in votes.values()):
        verdict.outcome = Outcome.INCONCLUSIVE
    verdict.evidence = [
        *_listed(ODD_ONE, [[job] for job in odd]),
        *_listed("no majority", list(split.values())),
        *_listed("not compared", [[job] for job in unjudged]),
        Note(f"{counted(len(jobs), 'result')}, {grouping.rule}", "grouped", grade),
    ]
    gaps = list(dict.fromkeys(gap for vote in votes.values() for gap in vote.not_checked))
    verdict.not_checked = gaps[:_MOST_LISTED] + (
        [f"{len(gaps) - _MOST_LISTED:,} more"] if len(gaps) > _MOST_LISTED else []
    )
    verdict.next_steps = [_NAME_THE_UNIT] if doubtful else [_BREAK_THE_TIE] if split else []
    return verdict


def _listed(label: str, groups: Sequence[Sequence[Judged]]) -> list[Note]:
    """A note for each group: what its first result is, and what all their logs say."""
    notes: list[Note] = []
    for first, *others in groups[:_MOST_LISTED]:
        details = [note for note in first.verdict.evidence if note.label in (Label.DIFFERENCE, Label.ITS_LOG)]
        details += [note for job in others[:3] for note in job.verdict.evidence if note.label == Label.ITS_LOG]
        lines = [f"{note.log}: {note.text}" if note.log else note.text for note in details]
        notes.append(Note(f"{first.job}: {first.verdict.summary}", "" if notes else label, lines=lines))
    if len(groups) > _MOST_LISTED:
        notes.append(Note(f"and {len(groups) - _MOST_LISTED:,} more, which --json lists", ""))
    return notes

"""Compare one work unit's replicas, and find the majority."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from firstfault.comparison import Options, compare_results
from firstfault.model.cause import Outcome
from firstfault.model.errors import InputError
from firstfault.model.verdict import Verdict

_MOST_CAMPS = 16  # that a replica is tried against


@dataclass
class Vote:
    camps: list[list[Path]] = field(default_factory=list)  # of replicas that agree, the largest first
    unjudged: dict[Path, str] = field(default_factory=dict)  # and why
    not_checked: list[str] = field(default_factory=list)  # of replicas that agree

    @property
    def majority(self) -> list[Path] | None:
        """At least two that agree, and more than any others that do."""
        sizes = [*map(len, self.camps), 1, 1]
        return self.camps[0] if sizes[0] > sizes[1] else None


def compared(expected: Path, actual: Path, options: Options) -> Verdict:
    try:
        return compare_results(expected, [actual], options)
    except InputError as error:
        return Verdict(outcome=Outcome.INCONCLUSIVE, summary=str(error))


def vote_on(replicas: Sequence[Path], options: Options) -> Vote:
    vote = Vote()
    for replica in replicas:
        _join(vote, replica, options)
        vote.camps.sort(key=len, reverse=True)
    return vote


def _join(vote: Vote, replica: Path, options: Options) -> None:
    for camp in vote.camps[:_MOST_CAMPS]:
        verdict = compared(camp[0], replica, options)
        if verdict.outcome is Outcome.CLEAN:
            camp.append(replica)
            vote.not_checked += verdict.not_checked
            return
        if verdict.outcome is Outcome.INCONCLUSIVE:
            # That does not say which of the two is unreadable. One that has agreed with another is not.
            if len(camp) > 1 or (alone := compared(camp[0], camp[0], options)).outcome is Outcome.CLEAN:
                vote.unjudged[replica] = verdict.summary
                return
            vote.unjudged[camp[0]] = alone.summary
            vote.camps.remove(camp)
    vote.camps.append([replica])

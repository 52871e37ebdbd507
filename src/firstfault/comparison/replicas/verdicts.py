"""Turn a work unit's vote into a verdict for each replica."""

from collections.abc import Mapping
from pathlib import Path

from firstfault.comparison import Options
from firstfault.comparison.replicas.vote import Vote, compared
from firstfault.model.batch import Judged
from firstfault.model.cause import Certainty, Outcome
from firstfault.model.fault import Location, Note
from firstfault.model.label import Label
from firstfault.model.verdict import Verdict

ODD_ONE = "odd one out"


def verdicts_of(vote: Vote, logs: Mapping[Path, Judged], options: Options) -> dict[Path, Verdict]:
    verdicts = {result: _undecided(why) for result, why in vote.unjudged.items()}
    replicas = [result for camp in vote.camps for result in camp]
    trusted, why = _trusted(vote, logs)
    for result in replicas:
        if len(replicas) == 1:
            verdicts[result] = _undecided("it has no replica to be compared with")
        elif not trusted:
            other = next(camp[0] for camp in vote.camps if result not in camp)
            verdicts[result] = _undecided(f"it differs from {other}, and there is no majority")
            verdicts[result].evidence.append(Note(compared(other, result, options).summary, Label.DIFFERENCE))
        elif result in trusted:
            verdicts[result] = Verdict(outcome=Outcome.CLEAN, summary=f"it stands: {why}")
        else:
            verdicts[result] = _odd_one(result, trusted[0], why, options)
    for result, verdict in verdicts.items():
        if result in logs and verdict.outcome is not Outcome.CLEAN:
            _join(verdict, logs[result])
    return verdicts


def _undecided(why: str) -> Verdict:
    return Verdict(outcome=Outcome.INCONCLUSIVE, summary=why)


def _trusted(vote: Vote, logs: Mapping[Path, Judged]) -> tuple[list[Path], str]:
    """The replicas to judge the others by, and why. Without a majority, the logs may decide."""
    if majority := vote.majority:
        return majority, f"{len(majority):,} of {sum(map(len, vote.camps)):,} replicas agree"
    unharmed = [camp for camp in vote.camps if not all(path in logs and logs[path].verdict.fault for path in camp)]
    if len(unharmed) == 1 and len(vote.camps) > 1:
        trusted = unharmed[0]
        return trusted, f"there is no majority, but the log of each that differs from {trusted[0]} shows a fault"
    return [], ""


def _odd_one(result: Path, reference: Path, why: str, options: Options) -> Verdict:
    verdict = compared(reference, result, options)
    if verdict.fault:
        # That they differ is observed. Which of them is wrong follows only from the vote.
        verdict.fault.certainty = Certainty.INFERRED
        verdict.evidence.insert(0, Note(f"{why}; {reference} stands as the expected", ODD_ONE, Certainty.INFERRED))
        return verdict
    return _undecided(f"it cannot be judged against {reference}: {verdict.summary}")


def _join(verdict: Verdict, log: Judged) -> None:
    found = log.verdict
    said = "no fault" if found.outcome is Outcome.CLEAN else found.summary
    note = Note(said, Label.ITS_LOG, log=Location(log.job, None))
    if found.fault:
        note = Note(f"{found.fault.cause}: {said}", Label.ITS_LOG, log=found.fault.log)
        verdict.next_steps += found.next_steps
    elif found.warnings:
        note = Note(found.warnings[0].text, Label.ITS_LOG, log=found.warnings[0].log or note.log)
    if log.fields:
        note.text += " (" + ", ".join(f"{name} {value}" for name, value in log.fields.items()) + ")"
    verdict.evidence.insert(1, note)
    if verdict.fault:
        verdict.fault.host, verdict.fault.device_name = log.fields.get("host"), log.fields.get("device")
        verdict.fault.log = note.log

"""Detect drift: failures that cluster at the start or end of the trials, and so have no steady rate."""

import math
from collections.abc import Sequence
from itertools import groupby

from firstfault.experiments.trial import Trial
from firstfault.model.fault import Note, Step
from firstfault.model.label import Label
from firstfault.model.trigger import Trigger
from firstfault.model.verdict import Verdict
from firstfault.model.wording import counted

_BY_CHANCE = 1000  # one order of the outcomes in this many
CLEAR_STATE = Step("If state can outlast a trial, as on a device or a server, clear it with --reset CMD.")


def describe(trials: Sequence[Trial], kind: int, trigger: Trigger, verdict: Verdict) -> None:
    """Replaces what the searches made of it, if all the failures came after all the passes, or before them."""
    outcomes = (trial.kind == kind for trial in trials if trial.passed or trial.kind == kind)
    stretches = [(failed, len(list(same))) for failed, same in groupby(outcomes)]
    if len(stretches) != 2:
        return
    (failed_first, first), (_, rest) = stretches
    if math.comb(first + rest, first) < _BY_CHANCE:
        return
    began, then = ("failed", "passed") if failed_first else ("passed", "failed")
    text = (
        f"the first {counted(first, 'trial')} {began}, and all {rest:,} since {then}: something changed meanwhile, or "
        "a run left something behind, so the rate does not describe one run"
    )
    trigger.threshold = None
    verdict.evidence = [note for note in verdict.evidence if note.label != Label.THRESHOLD]
    verdict.evidence.append(Note(text, "drift"))
    verdict.next_steps.append(CLEAR_STATE)

"""How often one plan fails."""

from firstfault.experiments.inference.rates import Tally, trials_to_see
from firstfault.experiments.scheduler import Lab
from firstfault.experiments.trial import Plan, Trial, commonest_kind, tally
from firstfault.experiments.wording import rate_in_words

TRIALS_TO_LOOK = trials_to_see(0.1)
_WIDEST, _WIDEST_RATIO, _WIDEST_RATIO_IN_A_HURRY = 0.3, 3, 8


def measure(lab: Lab, plan: Plan, fixed: int | None) -> None:
    lab.begin("measuring how often it fails")
    lab.estimate = lambda: rate_in_words(tally(trials_of(lab, plan), None))
    while not lab.stopped and (count := trials_wanted(lab, plan, fixed)):
        lab.run([plan] * count)


def trials_of(lab: Lab, plan: Plan) -> list[Trial]:
    return [trial for trial in lab.trials if trial.plan == plan and not trial.lost]


def trials_wanted(lab: Lab, plan: Plan, fixed: int | None) -> int:
    """How many to run before looking again."""
    trials = trials_of(lab, plan)
    if fixed is not None:
        return max(fixed - len(trials), 0)
    seen = tally(trials, commonest_kind(trials))
    if seen.failures:
        return 0 if is_useful(seen, lab.hurried) else lab.place.width
    return 0 if lab.hurried and seen.trials else max(min(TRIALS_TO_LOOK - seen.trials, lab.place.width), 0)


def is_useful(seen: Tally, hurried: bool) -> bool:
    low, high = seen.interval()
    if hurried:
        return high <= _WIDEST_RATIO_IN_A_HURRY * low
    return high <= _WIDEST_RATIO * low and high - low <= _WIDEST

"""Measure the failure rate at one setting."""

from firstfault.experiments.inference.rates import Tally, trials_to_see
from firstfault.experiments.scheduler import Scheduler
from firstfault.experiments.trial import Plan, Trial, commonest_kind, tally
from firstfault.experiments.wording import rate_in_words

TRIALS_TO_LOOK = trials_to_see(0.1)
_WIDEST, _WIDEST_RATIO, _WIDEST_RATIO_IN_A_HURRY = 0.3, 3, 8


def measure(scheduler: Scheduler, plan: Plan, fixed: int | None) -> None:
    scheduler.begin("measuring how often it fails")
    scheduler.estimate = lambda: rate_in_words(tally(trials_of(scheduler, plan), None))
    while not scheduler.stopped and (count := trials_wanted(scheduler, plan, fixed)):
        scheduler.run([plan] * count)


def trials_of(scheduler: Scheduler, plan: Plan) -> list[Trial]:
    return [trial for trial in scheduler.trials if trial.plan == plan and not trial.lost]


def trials_wanted(scheduler: Scheduler, plan: Plan, fixed: int | None) -> int:
    """How many to run before looking again."""
    trials = trials_of(scheduler, plan)
    if fixed is not None:
        return max(fixed - len(trials), 0)
    seen = tally(trials, commonest_kind(trials))
    if seen.failures:
        return 0 if is_useful(seen, scheduler.hurried) else scheduler.place.width
    return 0 if scheduler.hurried and seen.trials else max(min(TRIALS_TO_LOOK - seen.trials, scheduler.place.width), 0)


def is_useful(seen: Tally, hurried: bool) -> bool:
    low, high = seen.interval()
    if hurried:
        return high <= _WIDEST_RATIO_IN_A_HURRY * low
    return high <= _WIDEST_RATIO * low and high - low <= _WIDEST

"""Find which changes of setting remove a failure, without trusting a lucky pass."""

import math
import time
from collections.abc import Mapping

from firstfault.experiments.inference.rates import Tally
from firstfault.experiments.scheduler import Scheduler
from firstfault.experiments.trial import Plan, tally
from firstfault.model.switch import SwitchResult


def try_switches(scheduler: Scheduler, failing: Plan, switched: Mapping[str, Plan], end: float) -> list[SwitchResult]:
    """Run the switches in turn, each until it fails or has passed too often for luck. `end` is on the monotonic clock.

    The unchanged program must then fail once more, in case the failure has gone away by itself.
    """

    def seen(plan: Plan) -> Tally:
        return tally((trial for trial in scheduler.trials if trial.plan == plan), None)

    def may_go_on() -> bool:
        return not scheduler.stopped and time.monotonic() < end

    def is_open(plan: Plan) -> bool:
        return not seen(plan).failures and seen(plan).trials < seen(failing).passes_to_differ()

    has_returned = False
    while seen(failing).failures and may_go_on():
        if waiting := [plan for plan in switched.values() if is_open(plan)]:
            scheduler.run(waiting * math.ceil(scheduler.place.width / len(waiting)))
            has_returned = False
        elif has_returned or all(seen(plan).failures for plan in switched.values()):
            break
        else:
            before = seen(failing).failures
            scheduler.run([failing])
            has_returned = seen(failing).failures > before

    def result(name: str, plan: Plan) -> SwitchResult:
        failures, trials = seen(plan)
        removes = False if failures else (has_returned and not is_open(plan)) or None
        return SwitchResult(name=name, trials=trials, failures=failures, removes_failure=removes)

    return [result(name, plan) for name, plan in switched.items()]

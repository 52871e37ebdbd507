"""Suggest next steps from the results of the experiments."""

import shlex
from collections.abc import Iterator

from firstfault.experiments.design import Design
from firstfault.experiments.findings.drift import CLEAR_STATE
from firstfault.experiments.inference.rates import trials_to_see
from firstfault.experiments.strategy import Strategy
from firstfault.experiments.trial import Plan
from firstfault.experiments.wording import listed
from firstfault.model.cause import Outcome
from firstfault.model.fault import Step
from firstfault.model.trigger import Trigger
from firstfault.model.verdict import Verdict

_RARE = 0.01


def next_steps(strategy: Strategy, trigger: Trigger, verdict: Verdict) -> Iterator[Step]:
    design = strategy.design
    if verdict.outcome is Outcome.CLEAN and not design.vary and (trigger.trials or 0) < trials_to_see(_RARE):
        yield Step(f"To see a failure that comes once in 100 runs, add --trials {trials_to_see(_RARE)}.")
    if trigger.passes_alone is False and not trigger.after and not design.reset:
        yield CLEAR_STATE
    if trigger.after:
        yield Step(f"Look at what is left behind by {listed(trigger.after)}: a global, a file or a device's state.")
    if trigger.rate and (trigger.after or trigger.threshold or trigger.only_when) and not design.tasks:
        runs = trials_to_see(trigger.rate)
        often = f", within {runs:,} runs 95 times in 100" if runs > 1 else ""
        where = f" on worker {strategy.plan.worker}" if strategy.plan.worker else ""
        guard = ["--guard"] if strategy.plan.guards else []
        watch = ["firstfault", "run", *guard, "--"] if strategy.plan.watched else []
        yield Step(f"To see it{where}{often}:", _as_typed(design, strategy.plan, watch))


def _as_typed(design: Design, plan: Plan, launcher: list[str]) -> str:
    command = design.filled(plan.values)
    if plan.order and design.pytest_at is not None:
        command = [*command[: design.pytest_at + 1], *plan.order]
    variables = [f"{name}={value}" for name, value in design.variables(plan.values).items()]
    return shlex.join([*(["env", *variables] if variables else []), *launcher, *command])

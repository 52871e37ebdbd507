"""Find which parameters, and which of their values, trigger a failure.

Trials go in rounds, each of every setting once in a fresh random order, so that drift hits all settings alike.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product

from msgspec.structs import replace

from firstfault.experiments.inference.cells import CellBelief
from firstfault.experiments.inference.rates import Tally
from firstfault.experiments.scheduler import Scheduler
from firstfault.experiments.searches.rate import TRIALS_TO_LOOK, is_useful
from firstfault.experiments.trial import Plan, Trial, tally
from firstfault.experiments.wording import condition, listed, rate_in_words
from firstfault.model.wording import counted

WORKER = "worker"  # the axis of a cluster's workers

_DOUBT, _DOUBT_IN_A_HURRY = 0.002, 0.01  # about any one value, at which the trials stop
_DOUBT_OF_AN_EFFECT, _DOUBT_OF_A_VALUE = 0.005, 0.05  # the most that a claim may carry, if they stop sooner
_MOST_ROUNDS, _MOST_ROUNDS_IN_A_HURRY = 150, 40
_KINDS_SETTLED, _FAILURES_WORTH_SETTLING = 3, 3

Axes = Mapping[str, Sequence[str]]


@dataclass(frozen=True)
class Setting:
    values: dict[str, str]  # of every axis
    plan: Plan
    trials: list[Trial]


class Effect:
    """What the matrix says about one kind of failure."""

    def __init__(self, axes: Axes, settings: Sequence[Setting], kind: int) -> None:
        self.kind = kind
        self._settings = [setting for setting in settings if tally(setting.trials, kind).trials]
        self._tallies = [tally(setting.trials, kind) for setting in self._settings]
        belief = CellBelief(self._tallies)
        self.uneven = belief.all_alike < _DOUBT_OF_AN_EFFECT
        self._hot: dict[tuple[str, str], list[float]] = {}
        for setting, hot in zip(self._settings, belief.hot, strict=True):
            for pair in setting.values.items():
                self._hot.setdefault(pair, []).append(hot)
        self.only_when: dict[str, list[str]] = {}
        for name, values in axes.items() if self.uneven else ():
            tried = [value for value in values if (name, value) in self._hot]
            needed = [value for value in tried if sum(self._hot[name, value]) > _DOUBT_OF_A_VALUE]
            if needed and needed != tried:
                self.only_when[name] = needed
        cold = (setting for setting, hot in zip(self._settings, belief.hot, strict=True) if hot < _DOUBT_OF_A_VALUE)
        self.is_patchy = self.uneven and any(map(self._holds, cold))  # as when either of two values is enough

    def is_settled(self, doubt: float) -> bool:
        return all(max(hot) > 1 - doubt or sum(hot) < doubt for hot in self._hot.values())

    def tally(self, *, where_it_holds: bool) -> Tally:
        chosen = [setting for setting in self._settings if self._holds(setting) == where_it_holds]
        return tally((trial for setting in chosen for trial in setting.trials), self.kind)

    @property
    def worst(self) -> Setting:
        return max(zip(self._settings, self._tallies, strict=True), key=lambda pair: pair[1].rate)[0]

    def _holds(self, setting: Setting) -> bool:
        return all(setting.values[name] in values for name, values in self.only_when.items())


class Matrix:
    def __init__(self, scheduler: Scheduler, base: Plan, axes: Axes, workers: Sequence[str] = ()) -> None:
        self._scheduler, self._per_setting = scheduler, len(workers) or 1
        worker_axis = ("cluster " if WORKER in axes else "") + WORKER
        self.worker_axis = worker_axis if workers else None
        self.axes = {**axes, **({worker_axis: workers} if workers else {})}
        chosen: list[str | None] = [*workers] if workers else [None]
        self.settings = [
            Setting(values | ({worker_axis: worker} if worker else {}), replace(base, values=values, worker=worker), [])
            for values in (dict(zip(axes, row, strict=True)) for row in product(*axes.values()))
            for worker in chosen
        ]
        self._by_plan = {repr(setting.plan): setting for setting in self.settings}
        self._counted = 0

    def search(self, fixed: int | None) -> None:
        """`fixed` trials of each setting are shared out among the workers."""
        scheduler = self._scheduler
        scheduler.begin(f"trying {counted(len(self.settings), 'setting')} of {listed(list(self.axes))}")
        scheduler.estimate = self._estimate
        while not scheduler.stopped and (plans := self._next_round(fixed)):
            scheduler.run(plans)

    def effects(self) -> list[Effect]:
        """One for each kind of failure: those with a trigger first, then the commoner."""
        effects = [Effect(self.axes, self.settings, kind) for kind, _ in self._kinds()]
        return sorted(effects, key=lambda effect: not effect.only_when)

    def trials(self) -> list[Trial]:
        for trial in self._scheduler.trials[self._counted :]:
            if not trial.lost and (setting := self._by_plan.get(repr(trial.plan))):
                setting.trials.append(trial)
        self._counted = len(self._scheduler.trials)
        return [trial for setting in self.settings for trial in setting.trials]

    def _kinds(self) -> list[tuple[int, int]]:
        return Counter(trial.kind for trial in self.trials() if trial.kind is not None).most_common()

    def _next_round(self, fixed: int | None) -> list[Plan]:
        done, workers = len(self.trials()), {None, *self._scheduler.place.workers()}
        live = [setting for setting in self.settings if setting.plan.worker in workers]
        rounds = min((len(setting.trials) for setting in live), default=0)
        plans = [setting.plan for setting in live if len(setting.trials) == rounds]
        self._scheduler.rng.shuffle(plans)
        if fixed is not None:
            return plans[: max(fixed * len(self.settings) // self._per_setting - done, 0)]
        return [] if rounds and self._is_done(rounds) else plans

    def _is_done(self, rounds: int) -> bool:
        hurried = self._scheduler.hurried
        if not (kinds := self._kinds()):
            return hurried or rounds >= TRIALS_TO_LOOK
        if rounds >= (_MOST_ROUNDS_IN_A_HURRY if hurried else _MOST_ROUNDS):
            return True
        common = [kind for kind, count in kinds[:_KINDS_SETTLED] if count >= min(_FAILURES_WORTH_SETTLING, kinds[0][1])]
        effects = [Effect(self.axes, self.settings, kind) for kind in common]
        settled = all(effect.is_settled(_DOUBT_IN_A_HURRY if hurried else _DOUBT) for effect in effects)
        return settled and is_useful(effects[0].tally(where_it_holds=True), hurried)

    def _estimate(self) -> str:
        effect = next(iter(self.effects()), None)
        if effect and effect.only_when:
            return f"so far only when {condition(effect.only_when)}"
        return rate_in_words(tally(self.trials(), None))

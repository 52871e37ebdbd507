"""Choose the searches for a design, and run each at the failing setting that the one before found."""

from collections import Counter

from msgspec.structs import replace

from firstfault.experiments.design import Design
from firstfault.experiments.parameters import Span
from firstfault.experiments.scheduler import Scheduler, Stop
from firstfault.experiments.searches import rate
from firstfault.experiments.searches.matrix import Matrix
from firstfault.experiments.searches.order import Dependence, OrderSearch
from firstfault.experiments.searches.threshold import ThresholdSearch
from firstfault.experiments.trial import Failure, Plan, Trial, commonest_kind, tally


class Strategy:
    def __init__(self, scheduler: Scheduler, design: Design, *, watched: bool = False, guards: bool = True) -> None:
        self.scheduler, self.design = scheduler, design
        self.plan = Plan(
            watched=watched, guards=guards or not watched
        )  # the one most likely to fail, as far as is known
        self.passing: list[Plan] = []  # those nearest to it that are believed to pass
        self.matrix: Matrix | None = None
        self.threshold: ThresholdSearch | None = None
        self.order: OrderSearch | None = None
        self._fixed: int | None = None

    @property
    def trials(self) -> list[Trial]:
        return [trial for trial in self.scheduler.trials if trial.plan.watched == self.plan.watched]

    @property
    def has_looked_enough(self) -> bool:
        """Return whether enough trials have passed to stop, given that none failed."""
        settings = [setting.trials for setting in self.matrix.settings] if self.matrix else [self.trials]
        return all(tally(trials, None).trials >= (self._fixed or rate.TRIALS_TO_LOOK) for trials in settings)

    @property
    def suspect_worker(self) -> str | None:
        """Return the cluster worker with the most failures."""
        workers = Counter(trial.worker for trial in self.trials if trial.failures)
        return workers.most_common(1)[0][0] if workers else None

    def dependence(self) -> Dependence | None:
        """Return the order dependence that the verdict is about."""
        found = self.order.dependences() if self.order else []
        return next((each for each in found if each.after or each.failure.kind == self._leading_kind()), None)

    def leading_failure(self) -> Failure | None:
        """An example of the kind that the verdict is about: one with a trigger, or else the commonest."""
        if dependence := self.dependence():
            return dependence.failure
        kind = self._leading_kind()
        return next((trial.failures[0] for trial in self.trials if trial.failures and trial.kind == kind), None)

    def _leading_kind(self) -> int | None:
        if self.threshold and (crossings := self.threshold.crossings()):
            return crossings[0].kind
        if self.matrix and (effects := self.matrix.effects()):
            return effects[0].kind
        return commonest_kind(trial for trial in self.trials if trial.plan.order is None)

    def run(self, fixed: int | None) -> None:
        """After Ctrl-C, the searches still say what they know."""
        self._fixed = fixed
        try:
            self._run(fixed)
        except KeyboardInterrupt:
            self.scheduler.stopped = Stop.INTERRUPTED

    def _run(self, fixed: int | None) -> None:
        parameters = self.design.parameters
        self.plan = replace(self.plan, values={parameter.name: parameter.values[-1] for parameter in parameters})
        spans = [parameter for parameter in parameters if isinstance(parameter, Span)]
        workers = self.scheduler.place.workers()
        if len(workers) > 1 or sum(len(parameter.values) > 1 for parameter in parameters) > min(len(spans), 1):
            spans = self._try_matrix(spans, workers if len(workers) > 1 else [], fixed)
        if spans:
            self._find_threshold(spans[0], fixed)
        varied = self.matrix or self.threshold
        if self.design.has_order and (not varied or any(trial.failures for trial in self.trials)):
            self._find_order(None if varied else fixed)
        elif not varied:
            rate.measure(self.scheduler, self.plan, fixed)
            self.passing = [] if any(trial.failures for trial in self.trials) else [self.plan]

    def _try_matrix(self, spans: list[Span], workers: list[str], fixed: int | None) -> list[Span]:
        """Returns the ranges, those that are seen to matter first."""
        axes = {parameter.name: parameter.values for parameter in self.design.parameters}
        self.matrix = Matrix(self.scheduler, self.plan, axes, workers)
        self.matrix.search(fixed)
        self.passing = [s.plan for s in reversed(self.matrix.settings) if all(trial.passed for trial in s.trials)]
        if not (effects := self.matrix.effects()):
            return spans
        worst = effects[0].worst.plan
        needs_its_worker = self.matrix.worker_axis in effects[0].only_when or effects[0].is_patchy
        self.plan = worst if needs_its_worker else replace(worst, worker=None)
        return sorted(spans, key=lambda span: span.name not in effects[0].only_when)

    def _find_threshold(self, span: Span, fixed: int | None) -> None:
        search = self.threshold = ThresholdSearch(self.scheduler, self.plan, span)
        search.search(fixed)
        failed = [trial.plan for trial in search.trials(span.low, span.high) if trial.failures]
        if crossings := search.crossings():
            edge = crossings[0].edge
            self.plan, self.passing = search.plan(edge.first_bad), [search.plan(edge.last_good)]
        elif failed:
            self.plan = failed[0]
        else:
            self.passing = [search.plan(span.high), search.plan(span.low), *self.passing]

    def _find_order(self, fixed: int | None) -> None:
        self.order = OrderSearch(self.scheduler, self.plan)
        self.order.search(fixed, self.design.name_of)
        if (found := self.order.dependences()) and found[0].after:
            self.plan = replace(self.plan, order=[*found[0].after, found[0].victim])

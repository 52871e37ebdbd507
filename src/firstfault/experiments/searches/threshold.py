"""Find the exact value of a numeric parameter at which a failure begins."""

import math
from collections import defaultdict
from dataclasses import dataclass

from msgspec.structs import replace

from firstfault.experiments.inference.edge import Edge, EdgeBelief
from firstfault.experiments.inference.multiples import Inquiry, inquire
from firstfault.experiments.inference.rates import Tally
from firstfault.experiments.parameters import Span
from firstfault.experiments.scheduler import Scheduler
from firstfault.experiments.searches.rate import TRIALS_TO_LOOK
from firstfault.experiments.trial import Plan, Trial, commonest_kind, tally

_DOUBT, _DOUBT_IN_A_HURRY = 0.0005, 0.005
_DOUBT_OF_NO_EDGE = 0.005
_TRIES_AT_EACH_END = 8
_TRIES_WHERE_INCONCLUSIVE = 4
_NEIGHBOURS_AUDITED = 3
_REPEATS_TO_REFUTE = 6  # failures in a row at one value on the good side, which no background rate gives
_NARROW = 30  # a good side of fewer values may pass only because of their remainders
_ROUND_STRIDES = (768_000, 96_000, 12_000, 960, 120, 12, 6, 2)  # each keeps as many remainders as it can
_MOST_EDGES = 3
_MOST_TRIALS = 1500  # for one edge; a failure that does not fit the model would go on to the budget's end


@dataclass(frozen=True)
class Crossing:
    kind: int
    edge: Edge
    bad: Tally
    good: Tally


class ThresholdSearch:
    def __init__(self, scheduler: Scheduler, base: Plan, span: Span) -> None:
        self._scheduler, self._base, self.span = scheduler, base, span
        self._by_step: dict[int, list[Trial]] = defaultdict(list)
        self._counted = 0
        self._first_failed_at: dict[int | None, int] = {}  # by kind
        self.ruled_out = False  # the failure comes at every value alike
        self.scattered: set[int] = set()  # the kinds that come always at values on both sides of one that passes

    def search(self, fixed: int | None) -> None:
        """`fixed` is how many times each end is tried for a first failure."""
        span = self.span
        self._scheduler.begin(f"searching {span.name} from {span.text(span.low)} to {span.text(span.high)}")
        self._explore(fixed)
        self.crossings(running=True)

    def crossings(self, *, running: bool = False) -> list[Crossing]:
        """The edge of each kind of failure. The first is that of the one which begins soonest."""
        found: list[Crossing] = []
        low, high = self.span.low, self.span.high
        tried: set[int] = set()
        while low < high and len(tried) < _MOST_EDGES:
            kind = commonest_kind(trial for trial in self.trials(low, high) if trial.kind not in tried)
            if kind is None:
                break
            tried.add(kind)
            if crossings := self._crossings_of(kind, low, high, running):
                # Another bug may begin sooner, on the side where this one is absent.
                found, edge = crossings + found, crossings[0].edge
                low, high = (low, edge.last_good) if edge.rising else (edge.last_good, high)
        return found

    def plan(self, step: int) -> Plan:
        return replace(self._base, values={**self._base.values, self.span.name: self.span.text(step)})

    def by_step(self) -> dict[int, list[Trial]]:
        for trial in self._scheduler.trials[self._counted :]:
            value = trial.plan.values.get(self.span.name)
            if value is not None and not trial.lost and trial.plan == self.plan(self.span.step(value)):
                self._by_step[self.span.step(value)].append(trial)
                self._first_failed_at.setdefault(trial.kind, self.span.step(value))
        self._counted = len(self._scheduler.trials)
        return dict(self._by_step)

    def trials(self, low: int, high: int) -> list[Trial]:
        return [trial for step, trials in self.by_step().items() if low <= step <= high for trial in trials]

    def spared(self, kind: int) -> int | None:
        """The number whose multiples do not fail in this way."""
        return self._inquiry(kind).spared

    def tallies(self, kind: int) -> dict[int, Tally]:
        """By step, without the values that are spared: their passes say nothing of an edge."""
        size = self.spared(kind)
        return {step: tally(trials, kind) for step, trials in self.by_step().items() if not size or step % size}

    def _inquiry(self, kind: int) -> Inquiry:
        seen = {step: tally(trials, kind) for step, trials in self.by_step().items()}
        if self.span.places or kind not in self._first_failed_at:
            return Inquiry()
        return inquire(seen, self.span.low, self.span.high, self._first_failed_at[kind])

    def _try_multiples(self, kind: int) -> None:
        while (step := self._inquiry(kind).to_try) is not None and not (
            self._scheduler.stopped or self._is_hopeless(step)
        ):
            self._scheduler.run([self.plan(step)])

    def _explore(self, fixed: int | None) -> None:
        scheduler, span = self._scheduler, self.span
        scheduler.estimate = lambda: "no failure yet"
        while not scheduler.stopped:
            trials = self.trials(span.low, span.high)
            enough = len(trials) >= 3 * (fixed or TRIALS_TO_LOOK) or (
                not fixed and scheduler.hurried and len(trials) > 2
            )
            if enough or commonest_kind(trials) is not None:
                return
            turns = range(len(trials), len(trials) + scheduler.place.width)
            scheduler.run([self.plan((span.high, span.low, self._anywhere())[turn % 3]) for turn in turns])

    def _anywhere(self) -> int:
        span, rng = self.span, self._scheduler.rng
        by_magnitude = span.low + int(math.expm1(rng.random() * math.log1p(span.high - span.low)))
        return rng.choice([min(by_magnitude, span.high), rng.randint(span.low, span.high)])

    def _crossings_of(self, kind: int, low: int, high: int, running: bool) -> list[Crossing]:
        """One edge; or two, around a band, if neither end of the range fails."""
        if running:
            self._try_multiples(kind)
        if self._inquiry(kind).scattered:
            self.scattered.add(kind)
        if size := self.spared(kind):
            low, high = low + (low % size == 0), high - (high % size == 0)
        if low >= high or self._inquiry(kind).scattered:
            return []
        crossings = []
        for start, end in self._ranges(kind, low, high, running):
            if running:
                self._narrow(kind, start, end)
            belief = self._belief(kind, start, end)
            self.ruled_out = self.ruled_out or belief.no_edge > 1 - _DOUBT_OF_NO_EDGE
            if edge := self._bracket(belief, kind, _DOUBT_IN_A_HURRY):
                if self._is_refuted(kind, edge, start, end):
                    self.scattered.add(kind)
                    return []
                crossings.append(Crossing(kind, edge, *self._sides(kind, edge, start, end)))
        return crossings

    def _ranges(self, kind: int, low: int, high: int, running: bool) -> list[tuple[int, int]]:
        def ends() -> list[Tally]:
            return [tally(self.trials(end, end), kind) for end in (high, low)]

        while running and not self._scheduler.stopped and not any(end.failures for end in ends()):
            if not (steps := [end for end in (high, low) if len(self.trials(end, end)) < _TRIES_AT_EACH_END]):
                break
            self._scheduler.run([self.plan(step) for step in steps])
        ranges = [(low, high)]
        if not any(end.failures for end in ends()):
            inside = next(trial for trial in self.trials(low, high) if trial.kind == kind)
            middle = self.span.step(inside.plan.values[self.span.name])
            ranges = [(low, middle), (middle, high)] if ends()[0].trials else [(low, middle)]
        return ranges

    def _bracket(self, belief: EdgeBelief, kind: int, doubt: float) -> Edge | None:
        edge, size = belief.bracket(doubt), self.spared(kind)
        if edge and size and abs(edge.first_bad - edge.last_good) == 2 and (between := sum(edge) // 2) % size == 0:
            return Edge(between, edge.first_bad)
        return edge

    def _against(self, kind: int, edge: Edge, low: int, high: int) -> dict[int, int]:
        """The values on the good side that have never passed, with how often they failed."""
        good = ((step, seen) for step, seen in self.tallies(kind).items() if low <= step <= high and edge.is_good(step))
        return {step: seen.failures for step, seen in good if seen.failures and not seen.passes}

    def _is_refuted(self, kind: int, edge: Edge, low: int, high: int) -> bool:
        if (twin := self._twin(kind, edge, low, high)) is not None:
            passes = tally(self.trials(twin, twin), kind).passes
            if passes >= self._sides(kind, edge, low, high, but=twin)[0].passes_to_differ():
                return True
        return max(self._against(kind, edge, low, high).values(), default=0) >= _REPEATS_TO_REFUTE

    def _twin(self, kind: int, edge: Edge, low: int, high: int) -> int | None:
        """For a narrow good side, a value on the bad side with the last good one's remainders, until it fails."""
        good_end, bad_end, onward = (low, high, 1) if edge.rising else (high, low, -1)
        stride = next((stride for stride in _ROUND_STRIDES if stride < abs(bad_end - edge.last_good)), None)
        if not stride or not edge.exact or abs(good_end - edge.last_good) >= _NARROW:
            return None
        twin, size = edge.last_good + onward * stride, self.spared(kind)
        settled = tally(self.trials(twin, twin), kind).failures or self._is_hopeless(twin)
        return None if settled or (size and twin % size == 0) else twin

    def _sides(self, kind: int, edge: Edge, low: int, high: int, but: int | None = None) -> list[Tally]:
        steps = [step for step in self.tallies(kind) if low <= step <= high and step != but]
        return [
            tally((trial for step in steps if is_inside(step) for trial in self._by_step[step]), kind)
            for is_inside in (edge.is_bad, edge.is_good)
        ]

    def _belief(self, kind: int, low: int, high: int) -> EdgeBelief:
        return EdgeBelief(low, high, self.tallies(kind))

    def _narrow(self, kind: int, low: int, high: int) -> None:
        scheduler, size = self._scheduler, self.spared(kind)
        scheduler.estimate = lambda: self._estimate(self._belief(kind, low, high))
        while not scheduler.stopped and len(self.trials(low, high)) < _MOST_TRIALS:
            belief = self._belief(kind, low, high)
            edge = self._bracket(belief, kind, _DOUBT_IN_A_HURRY if scheduler.hurried else _DOUBT)
            if belief.no_edge > 1 - _DOUBT_OF_NO_EDGE or (edge and self._is_refuted(kind, edge, low, high)):
                return
            if edge and edge.exact:
                doubtful = [*self._against(kind, edge, low, high), self._twin(kind, edge, low, high)]
                steps = self._audit(edge, low, high) or [step for step in doubtful if step is not None][:1]
            else:
                telling = (step for step in belief.most_telling() if not size or step % size)
                steps = [step for step in telling if not self._is_hopeless(step)][: scheduler.place.width]
            if not steps:
                return
            scheduler.run([self.plan(step) for step in steps])

    def _audit(self, edge: Edge, low: int, high: int) -> list[int]:
        """Untried values on the good side. The search trusts repeated passes of one value, which may just be immune."""
        end, away = (low, -1) if edge.rising else (high, 1)
        steps = {edge.last_good + away * distance for distance in range(1, _NEIGHBOURS_AUDITED + 1)}
        steps |= {edge.last_good + (end - edge.last_good) * share // 97 for share in (11, 53)}
        # Two that leave the first bad value's remainders, in case those are what matters.
        steps |= {edge.first_bad + away * 30, edge.first_bad + away * (1 << abs(end - edge.first_bad).bit_length() - 1)}
        return sorted(step for step in steps - self.by_step().keys() if low <= step <= high)

    def _is_hopeless(self, step: int) -> bool:
        trials = self._by_step.get(step, [])
        return len(trials) >= _TRIES_WHERE_INCONCLUSIVE and all(trial.inconclusive for trial in trials)

    def _estimate(self, belief: EdgeBelief) -> str:
        if edge := belief.bracket(0.1):
            return f"the edge is probably between {self.span.name}={' and '.join(map(self.span.text, sorted(edge)))}"
        return "no edge yet"

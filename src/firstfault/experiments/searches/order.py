"""Find the smallest set of earlier tests or tasks that makes a later one fail.

A few trials first run the victim again and again among the others, to see after which it begins to fail. That is only
a hint, since a victim may behave otherwise when repeated: the answer rests on trials that run it once.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from firstfault.experiments.inference.culprits import CulpritBelief
from firstfault.experiments.inference.rates import Tally
from firstfault.experiments.scheduler import Scheduler
from firstfault.experiments.searches import rate
from firstfault.experiments.trial import Failure, Plan, Trial, tally
from firstfault.experiments.wording import rate_in_words
from firstfault.model.wording import counted

_DOUBT, _DOUBT_OF_SEVERAL = 0.001, 0.0001
_DOUBT_THAT_ORDER_MATTERS = 0.0005  # plain flakiness is common, and must not be pinned on another test
_MOST_VICTIMS = 12
_REPEATS = 16  # of the victim, in one trial for a hint
_FEWEST_FOR_A_HINT = 5
_TRIES_FOR_A_HINT = 6


@dataclass(frozen=True)
class Dependence:
    failure: Failure  # the victim's
    victim: str
    after: list[str] | None  # None if the search stopped before it knew that the order matters
    smallest: bool
    together: Tally
    alone: Tally
    passes_alone: bool | None


class Victim:
    def __init__(self, scheduler: Scheduler, base: Plan, failure: Failure, ran: list[str]) -> None:
        self._scheduler, self._base, self._failure = scheduler, base, failure
        self._name, self._earlier = ran[failure.position], list(dict.fromkeys(ran[: failure.position]))

    def search(self, title: str) -> None:
        scheduler = self._scheduler
        scheduler.begin(f"looking for what breaks {title}")
        while not scheduler.stopped and not self._alone():
            self._run([[]])
        while not scheduler.stopped and not any(map(self._failed, self._alone())) and (probe := self._next_probe()):
            self._run([probe])
        while not scheduler.stopped and not _is_sure(belief := self._belief()):
            scheduler.estimate = lambda: counted(len(belief.suspects), "suspect") + " left"
            self._run([belief.most_telling() for _ in range(scheduler.place.width)])

    def dependence(self) -> Dependence:
        belief, alone = self._belief(), self._alone()
        matters = belief.by_itself <= _DOUBT
        needed = set(belief.suspects if matters else self._earlier)
        together = [bool(self._failed(trial)) for trial, before in self._single_runs() if needed <= before]
        failed_alone = any(failure.item == self._name for trial in alone for failure in trial.failures)
        return Dependence(
            failure=self._failure,
            victim=self._name,
            after=belief.suspects if matters else None,
            smallest=_is_sure(belief),
            together=Tally(sum(together), len(together)),
            alone=Tally(sum(bool(self._failed(trial)) for trial in alone), len(alone)),
            passes_alone=not failed_alone if alone else None,
        )

    def _run(self, befores: list[list[str]]) -> None:
        self._scheduler.run([replace(self._base, order=[*before, self._name]) for before in befores])

    def _failed(self, trial: Trial) -> Failure | None:
        """Only in the way that is being traced: without a task that it needs, a victim fails in another."""
        return next((f for f in trial.failures if (f.item, f.kind) == (self._name, self._failure.kind)), None)

    def _trials(self) -> Iterator[tuple[Trial, list[str]]]:
        for trial in self._scheduler.trials:
            if not trial.inconclusive and replace(trial.plan, order=None) == self._base:
                yield trial, trial.plan.order or trial.ran

    def _single_runs(self) -> list[tuple[Trial, set[str]]]:
        """The trials that ran the victim once, each with what ran before it."""
        return [
            (trial, set(order[: order.index(self._name)]))
            for trial, order in self._trials()
            if order.count(self._name) == 1 or (trial.plan.order is None and self._name in order)
        ]

    def _alone(self) -> list[Trial]:
        return [trial for trial, before in self._single_runs() if not before]

    def _probes(self) -> list[tuple[Trial, list[str]]]:
        probes = ((trial, trial.plan.order or []) for trial, _ in self._trials())
        return [(trial, order) for trial, order in probes if order.count(self._name) > 1 and order[-1] == self._name]

    def _hint(self) -> list[str] | None:
        """What ran between the victim's last pass and its first failure."""
        hint = None
        for trial, order in self._probes():
            if failure := self._failed(trial):
                passes = [index for index in range(failure.position) if order[index] == self._name]
                between = order[max(passes, default=-1) + 1 : failure.position]
                hint = [item for item in between if item in (hint or self._earlier)] or hint
        return hint

    def _next_probe(self) -> list[str] | None:
        hint, probes = self._hint() or self._earlier, self._probes()
        if len(self._earlier) < _FEWEST_FOR_A_HINT or len(hint) == 1 or len(probes) >= _TRIES_FOR_A_HINT:
            return None
        order, size = self._earlier[: self._earlier.index(hint[0])], -(-len(hint) // _REPEATS)
        for start in range(0, len(hint), size):
            order += [*hint[start : start + size], self._name]
        return order[:-1]

    def _belief(self) -> CulpritBelief:
        runs, earlier = self._single_runs(), set(self._earlier) - {self._name}
        failed = [before for trial, before in runs if self._failed(trial) and before <= earlier]
        passed = [before for trial, before in runs if not self._failed(trial)]
        return CulpritBelief(self._earlier, failed or [earlier], passed, set(self._hint() or ()), self._scheduler.rng)


class OrderSearch:
    """Takes the tests or tasks that fail one by one, from the earliest, until one turns out to depend on the order."""

    def __init__(self, scheduler: Scheduler, base: Plan) -> None:
        self._scheduler, self._base = scheduler, base
        self._victims: dict[tuple[str, int], Victim] = {}

    def search(self, fixed: int | None, name_of: Callable[[str], str]) -> None:
        scheduler = self._scheduler
        scheduler.begin("running everything in its order")
        while not scheduler.stopped:
            scheduler.estimate = lambda: rate_in_words(tally(rate.trials_of(scheduler, self._base), None))
            wanted = rate.trials_wanted(scheduler, self._base, fixed)
            if not (fixed and wanted) and (new := self._new_victim()):
                name, victim = new
                victim.search(name_of(name))
                if victim.dependence().after:
                    return
            elif wanted:
                scheduler.run([self._base] * wanted)
            else:
                return

    def dependences(self) -> list[Dependence]:
        """List the victims found, order-dependent ones first."""
        found = [victim.dependence() for victim in self._victims.values()]
        return sorted(found, key=lambda dependence: not dependence.after)

    def _new_victim(self) -> tuple[str, Victim] | None:
        for trial in rate.trials_of(self._scheduler, self._base) if len(self._victims) < _MOST_VICTIMS else ():
            for failure in trial.failures:
                if failure.item and (key := (failure.item, failure.kind)) not in self._victims:
                    self._victims[key] = Victim(self._scheduler, self._base, failure, trial.ran)
                    return failure.item, self._victims[key]
        return None


def _is_sure(belief: CulpritBelief) -> bool:
    if belief.suspects and belief.by_itself > _DOUBT_THAT_ORDER_MATTERS:
        return False
    return belief.all_needed >= 1 - (_DOUBT if len(belief.suspects) <= 1 else _DOUBT_OF_SEVERAL)

"""The real searches against a pretended program, so that thousands of trials take a second."""

import math
import random

from firstfault.experiments.design import Design
from firstfault.experiments.scheduler import Scheduler
from firstfault.experiments.strategy import Strategy
from firstfault.experiments.trial import Failure, How, Trial


class Quiet:
    def say(self, step):
        pass

    def update(self, describe):
        pass


class Pretended:
    """A place whose trials end as `program(plan, rng)` says: with a list of failures, or a reason for no answer."""

    def __init__(self, program, seed, tests, width):
        self.program, self.rng, self.tests, self.width = program, random.Random(seed), tests, width

    def workers(self):
        return []

    def run(self, plan, limits, cancelled):
        ending = self.program(plan, self.rng)
        if isinstance(ending, str):
            return Trial(plan=plan, inconclusive=ending)
        return Trial(plan=plan, failures=ending, ran=[] if plan.order else self.tests)


def simulate(program, seed, *, vary=(), tests=(), trials=None, width=1):
    design = Design(command=["pytest" if tests else "program"], vary=list(vary), cwd=".")
    place = Pretended(program, seed, list(tests), width)
    scheduler = Scheduler(place, trials=[], file=lambda trial: None, progress=Quiet(), deadline=math.inf, seed=seed + 1)
    scheduler.patience = math.inf
    strategy = Strategy(scheduler, design)
    strategy.run(trials)
    return strategy


def failing(rate_at, kind=0):
    """A program that fails as often as `rate_at(**values)` says."""
    return lambda plan, rng: [Failure(how=How.STATUS, kind=kind)] * (rng.random() < rate_at(**plan.values))


def suite(count):
    return [f"test_{number}" for number in range(count)] + ["victim"]


def polluted(tests, breaks, rate, *, repeatable=True):
    """The victim fails once `breaks(what has run)`, in this share of runs.

    One that is not repeatable does its work only the first time that it runs.
    """

    def program(plan, rng):
        fires, ran = rng.random() < rate, set()
        for position, test in enumerate(plan.order or tests):
            if test == "victim" and fires and breaks(ran) and (repeatable or test not in ran):
                return [Failure(how=How.TEST, item=test, position=position)]
            ran.add(test)
        return []

    return program


def flaky(tests, rate):
    """The victim fails at this rate each time that it runs, whatever came before."""

    def program(plan, rng):
        runs = (position for position, test in enumerate(plan.order or tests) if test == "victim")
        return [Failure(how=How.TEST, item="victim", position=at) for at in runs if rng.random() < rate][:1]

    return program


def culprits(strategy):
    found = strategy.order.dependences()
    return found[0].after if found else None


def first_bad(strategy):
    found = strategy.threshold.crossings()
    return found[0].edge.first_bad if found else None


def only_when(strategy):
    found = strategy.matrix.effects()
    return found[0].only_when if found else {}

"""Failure rates: Clopper-Pearson intervals, and the grid of rates that the searches average over."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]

_MISS = 0.05  # how often an interval may miss the true rate
_PRECISION = 1e-13  # relative, of an interval's ends
_IMPOSSIBLE = 1e-300  # stands for zero under a logarithm

# How often a fault fires where its condition holds, before any trial. Many always do.
RATES = np.array([1, 0.95, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1, 0.05, 0.02, 0.01])
RATE_PRIOR = np.array([40, 2, 4, 5, 5, 5, 8, 5, 5, 6, 6, 4, 3, 2]) / 100

# How often it fires where the condition does not hold. Mostly never.
BACKGROUNDS = {0.0: 0.9, 0.01: 0.04, 0.03: 0.03, 0.06: 0.02, 0.12: 0.01}
CONTRAST = 4  # a condition is a trigger only if it multiplies the rate by this much


class Tally(NamedTuple):
    failures: int = 0
    trials: int = 0

    @property
    def passes(self) -> int:
        return self.trials - self.failures

    @property
    def rate(self) -> float:
        return self.failures / self.trials if self.trials else 0.0

    def passes_to_differ(self) -> float:
        """How many passes in a row would come once in 500 times at this rate, taken a little low."""
        return math.log(0.002) / math.log1p(-self.failures / (self.trials + 2)) if self.failures else math.inf

    def interval(self) -> tuple[float, float]:
        """Return the 95% Clopper-Pearson interval. With no failure it is one-sided."""
        if not self.failures:
            return 0.0, 1 - _MISS ** (1 / self.trials) if self.trials else 1.0
        return _lowest_rate(self.failures, self.trials), 1 - _lowest_rate(self.passes, self.trials)


def _lowest_rate(count: int, trials: int) -> float:
    """Find, by bisection, the rate at which `count` or more of the trials has a chance of 2.5%."""
    low, high = 0.0, count / trials
    while high - low > high * _PRECISION:
        middle = (low + high) / 2
        low, high = (middle, high) if _binomial_tail(count, trials, middle) < _MISS / 2 else (low, middle)
    return (low + high) / 2


def _binomial_tail(count: int, trials: int, rate: float) -> float:
    """Return the chance of `count` or more. The rate must be below count / trials, so that the terms only shrink."""
    ways = math.lgamma(trials + 1) - math.lgamma(count + 1) - math.lgamma(trials - count + 1)
    total = term = math.exp(ways + count * math.log(rate) + (trials - count) * math.log1p(-rate))
    for taken in range(count, trials):
        term *= (trials - taken) / (taken + 1) * rate / (1 - rate)
        total += term
        if term <= total * _PRECISION:
            break
    return total


def trials_to_see(rate: float) -> int:
    """How many trials show, 95 times in 100, a fault that fires at this rate."""
    return 1 if rate >= 1 else math.ceil(math.log(_MISS) / math.log1p(-rate))


def log_likelihood(failures: ArrayLike, passes: ArrayLike, rates: ArrayLike) -> Floats:
    """One row for each count, one column for each rate."""
    chance = np.asarray(rates, float)
    return np.multiply.outer(failures, _log(chance)) + np.multiply.outer(passes, _log(1 - chance))


def normalised(log_weights: Floats) -> Floats:
    weights = np.exp(log_weights - log_weights.max())
    return np.asarray(weights / weights.sum())


def entropy(chance: ArrayLike) -> Floats:
    """Return the entropy of one trial that fails with this probability."""
    fails = np.clip(np.asarray(chance, float), 0, 1)
    return np.asarray(-fails * _log(fails) - (1 - fails) * _log(1 - fails))


def _log(chance: Floats) -> Floats:
    return np.log(np.maximum(chance, _IMPOSSIBLE))

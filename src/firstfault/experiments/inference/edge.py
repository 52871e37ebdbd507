"""Estimate the integer threshold at which an intermittent failure begins, by Bayesian bisection.

The model: the failure fires at an unknown rate on one side of an edge, and never or rarely on the other; or there is no
edge, and one rate holds everywhere. An edge at `e` lies between `e - 1` and `e`. Trials tell apart only the gaps
between the values tried, so the posterior is kept for each gap, whatever the size of the range.
"""

import math
from bisect import bisect_left
from collections.abc import Mapping
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from firstfault.experiments.inference.rates import (
    BACKGROUNDS,
    CONTRAST,
    RATE_PRIOR,
    RATES,
    Floats,
    Tally,
    entropy,
    log_likelihood,
    normalised,
)

_NO_EDGE, _RISING, _FALLING = 0.3, 0.55, 0.15  # the prior
_BY_MAGNITUDE = 0.75  # sizes spread over orders of magnitude; the rest of the prior is flat
_QUANTILES = np.linspace(0.02, 0.98, 25)

_BAD, _GOOD, _PAIR_PRIOR = np.array(
    [
        (rate, background, weight * background_weight)
        for rate, weight in zip(RATES, RATE_PRIOR, strict=True)
        for background, background_weight in BACKGROUNDS.items()
        if rate >= CONTRAST * background
    ]
).T


class Edge(NamedTuple):
    last_good: int
    first_bad: int

    @property
    def exact(self) -> bool:
        return abs(self.first_bad - self.last_good) == 1

    @property
    def rising(self) -> bool:
        return self.first_bad > self.last_good

    def is_bad(self, value: int) -> bool:
        return value >= self.first_bad if self.rising else value <= self.first_bad

    def is_good(self, value: int) -> bool:
        return value <= self.last_good if self.rising else value >= self.last_good


class EdgeBelief:
    def __init__(self, low: int, high: int, seen: Mapping[int, Tally]) -> None:
        self._low, self._high = low, high
        self._points = sorted({low, high} | {value for value in seen if low <= value <= high})
        tallies = [seen.get(point, Tally()) for point in self._points]
        failures = np.cumsum([tally.failures for tally in tallies])
        passes = np.cumsum([tally.passes for tally in tallies])
        below = (failures[:-1], passes[:-1])
        above = (failures[-1] - failures[:-1], passes[-1] - passes[:-1])

        self._priors = np.array([self._prior(start, end) for start, end in pairwise(self._points)])
        prior = np.log(np.outer(self._priors, _PAIR_PRIOR))
        rising = prior + math.log(_RISING) + log_likelihood(*below, _GOOD) + log_likelihood(*above, _BAD)
        falling = prior + math.log(_FALLING) + log_likelihood(*below, _BAD) + log_likelihood(*above, _GOOD)
        flat = np.log(_NO_EDGE * RATE_PRIOR) + log_likelihood(failures[-1], passes[-1], RATES)

        weights = normalised(np.concatenate([flat, rising.ravel(), falling.ravel()]))
        self.no_edge = float(weights[: len(flat)].sum())
        self._flat_rate = float(normalised(flat) @ RATES)
        joint = weights[len(flat) :].reshape(2, *rising.shape)
        self._mass: Floats = joint.sum(axis=2)  # by direction and gap
        bad, good = (joint @ rates / np.maximum(self._mass, 1e-300) for rates in (_BAD, _GOOD))
        self._rate_above, self._rate_below = np.array([bad[0], good[1]]), np.array([good[0], bad[1]])

    def bracket(self, doubt: float) -> Edge | None:
        """The closest two tried values that hold the edge, but for this much doubt. None if an edge is in doubt."""
        direction = int(self._mass.sum(axis=1).argmax())
        mass = self._mass[direction]
        first = last = int(mass.argmax())
        if mass.sum() < 1 - doubt:
            return None
        while mass[first : last + 1].sum() < 1 - doubt:
            if mass[:first].sum() > mass[last + 1 :].sum():
                first -= 1
            else:
                last += 1
        ends = self._points[first], self._points[last + 1]
        return Edge(*(reversed(ends) if direction else ends))

    def most_telling(self) -> list[int]:
        """List the values to try, by expected information gain about the edge."""
        by_gap = self._mass.sum(axis=0)
        cumulative = np.cumsum(by_gap)
        candidates = {self._low, self._high}
        for target in _QUANTILES * cumulative[-1]:
            gap = int(np.searchsorted(cumulative, target))
            value = self._within(gap, 1 - (cumulative[gap] - target) / max(by_gap[gap], 1e-300))
            candidates |= {value - 1, value}
        values = sorted(candidates)
        past = np.array([self._share_passed(value) for value in values])

        def averaged(above: Floats, below: Floats) -> Floats:
            return np.asarray(past @ (self._mass * above).sum(axis=0) + (1 - past) @ (self._mass * below).sum(axis=0))

        chance = averaged(self._rate_above, self._rate_below) + self.no_edge * self._flat_rate
        noise = averaged(entropy(self._rate_above), entropy(self._rate_below)) + self.no_edge * entropy(self._flat_rate)
        return [values[index] for index in np.argsort(noise - entropy(chance), kind="stable")]

    def _prior(self, start: int, end: int) -> float:
        """Of an edge after `start` and up to `end`."""
        span = self._high - self._low
        by_magnitude = math.log1p((end - start) / (start - self._low + 1)) / math.log1p(span)
        return _BY_MAGNITUDE * by_magnitude + (1 - _BY_MAGNITUDE) * (end - start) / span

    def _within(self, gap: int, share: float) -> int:
        """An edge about this share of the way through a gap, by magnitude."""
        start, end = self._points[gap], self._points[gap + 1]
        scale = start - self._low + 1
        step = math.ceil(scale * math.expm1(share * math.log1p((end - start) / scale)))
        return min(max(start + step, start + 1), end)

    def _share_passed(self, value: int) -> Floats:
        """For each gap, the chance that an edge in it is at or below this value."""
        shares = np.zeros(len(self._priors))
        if (gap := bisect_left(self._points, value) - 1) >= 0:
            shares[:gap] = 1
            shares[gap] = self._prior(self._points[gap], value) / self._priors[gap]
        return shares

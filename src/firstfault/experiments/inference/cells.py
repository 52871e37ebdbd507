"""Estimate which settings of a parameter matrix trigger a failure.

The model: every cell fails at one rate, so that nothing matters; or each cell is hot or cold. Cold cells fail never or
rarely. Hot ones share a rate, or have one each.
"""

import math
from collections.abc import Sequence

import numpy as np

from firstfault.experiments.inference.rates import (
    BACKGROUNDS,
    CONTRAST,
    RATE_PRIOR,
    RATES,
    Floats,
    Tally,
    log_likelihood,
    normalised,
)

_ALL_ALIKE, _ONE_HOT_RATE, _OWN_HOT_RATES = 0.5, 0.35, 0.15  # the prior
_HOT_SHARES = np.array([0.1, 0.5, 0.9])  # how much of the matrix is hot is unknown too
_LOWEST_OWN_RATE = 0.1  # a cell that never fails could not be told from one with any rate at all


class CellBelief:
    def __init__(self, tallies: Sequence[Tally]) -> None:
        failures, passes = [tally.failures for tally in tallies], [tally.passes for tally in tallies]
        at_rate = log_likelihood(failures, passes, RATES)
        hot, cold, priors = [], [], []  # a column of cells for each hypothesis about the rates
        for background, weight in BACKGROUNDS.items():
            shared = np.flatnonzero(CONTRAST * background <= RATES)
            own = np.flatnonzero(max(CONTRAST * background, _LOWEST_OWN_RATE) <= RATES)
            hot += [*at_rate.T[shared], np.logaddexp.reduce(at_rate[:, own], axis=1) - math.log(len(own))]
            cold += [log_likelihood(failures, passes, background)] * (len(shared) + 1)
            priors += [*(weight * _ONE_HOT_RATE * RATE_PRIOR[shared]), weight * _OWN_HOT_RATES]

        share = _HOT_SHARES[:, None, None]
        if_hot, if_cold = np.log(share) + np.array(hot), np.log1p(-share) + np.array(cold)
        either = np.logaddexp(if_hot, if_cold)
        mixed = either.sum(axis=2) + np.log(np.array(priors) / len(_HOT_SHARES))
        alike = np.logaddexp.reduce(at_rate.sum(axis=0) + np.log(_ALL_ALIKE * RATE_PRIOR))

        weights = normalised(np.append(mixed.ravel(), alike))
        self.all_alike = float(weights[-1])
        self.hot: Floats = self.all_alike + weights[:-1] @ np.exp(if_hot - either).reshape(-1, len(tallies))

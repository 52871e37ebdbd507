"""Estimate which earlier tests or tasks (polluters) make a later one (the victim) fail.

The model: the victim fails at an unknown rate when all of some set ran before it, and never otherwise. The empty set
is a victim that fails by itself. The set must lie within the suspects, the smallest set after which the victim has been
seen to fail, so each failure narrows the search for good; a pass only makes the sets that it held less likely. That
stays true when several different sets each break the victim.
"""

import math
import random
from collections.abc import Iterator, Sequence, Set
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from firstfault.experiments.inference.rates import RATE_PRIOR, RATES, Floats, entropy, log_likelihood, normalised

_BY_ITSELF, _ONE_CULPRIT, _MORE_CULPRITS = 0.1, 0.75, 0.15  # the prior
_SIZES = (0, 1, 2, 3, 4, 6, 9, 14, 21, 32, 48, 72)  # of the sets that are weighed; each stands for those near it
_SAMPLED = 1200  # members in all, of the sets of one size, where there are too many to weigh each
# Large sets are seldom unique (any thirty tests leak enough), so that there are many must not count against them.
_MOST_RIVALS = 1_000_000
_TRUST_IN_A_HINT = 0.75


class CulpritBelief:
    def __init__(
        self,
        earlier: Sequence[str],
        failed: Sequence[Set[str]],
        passed: Sequence[Set[str]],
        hint: Set[str],
        rng: random.Random,
    ) -> None:
        """`failed` and `passed` say what ran before the victim in each trial. There is at least one failure.

        `hint` probably holds a culprit. It must come from other trials than these, and it sways only the prior.
        """
        smallest = min(failed, key=len)
        self.suspects = [item for item in earlier if item in smallest]
        self._rng = np.random.default_rng(rng.getrandbits(64))
        count = len(self.suspects)
        held = np.array([[item in ran for item in self.suspects] for ran in passed], bool).reshape(len(passed), count)
        failures = sum(smallest <= ran for ran in failed)

        # All that tells one set from another is how many passes held it.
        by_rate = np.log(RATE_PRIOR) + log_likelihood(
            np.full(len(passed) + 1, failures), np.arange(len(passed) + 1), RATES
        )
        evidence = np.logaddexp.reduce(by_rate, axis=1)
        rate = np.exp(by_rate - evidence[:, None]) @ RATES

        self._sets = list(self._sets_by_size(count))
        passes = [held[:, sets].all(axis=2).sum(axis=0) for sets in self._sets]
        hinted = np.array([item in hint for item in self.suspects], bool)
        priors = [
            _log_prior(sets, count, len(earlier)) + _log_sway(hinted[sets], len(hint) / max(len(earlier), 1))
            for sets in self._sets
        ]
        self._weights = normalised(np.concatenate(priors) + evidence[np.concatenate(passes)])
        self._rates: Floats = rate[np.concatenate(passes)]
        self.by_itself = float(self._weights[0])
        self.all_needed = float(self._weights[-1]) if self._sets[-1].shape[1] == count else 0.0

    def most_telling(self) -> list[str]:
        """Choose the most informative suspects to run before the victim next, in their order."""
        count = len(self.suspects)
        members = np.concatenate([sets.ravel() for sets in self._sets])
        sizes = np.concatenate([np.full(len(sets), sets.shape[1]) for sets in self._sets])
        guilt = np.bincount(members, np.repeat(self._weights, sizes), count)
        ranking = np.lexsort((self._rng.random(count), -guilt.round(12)))
        places = ranking.argsort() + 1
        # A trial of the `n` likeliest suspects can fail only through the sets that need no more than those.
        needs = np.concatenate([places[sets].max(axis=1, initial=0) for sets in self._sets])
        chance = np.bincount(needs, self._weights * self._rates, count + 1).cumsum()
        noise = np.bincount(needs, self._weights * entropy(self._rates), count + 1).cumsum()
        chosen = ranking[: int((entropy(chance) - noise).argmax())]
        return [self.suspects[index] for index in sorted(chosen)]

    def _sets_by_size(self, count: int) -> Iterator[NDArray[np.intp]]:
        sizes = {size for size in _SIZES if size < count}
        if count <= _SIZES[-1]:
            sizes |= {max(count - 1, 0), count}
        for size in sorted(sizes):
            if size <= 1 or size >= count - 1 or math.comb(count, size) * size <= _SAMPLED:
                yield np.array(list(combinations(range(count), size)), np.intp).reshape(math.comb(count, size), size)
            else:
                shuffles = self._rng.permuted(np.tile(np.arange(count), (-(-_SAMPLED // count), 1)), axis=1)
                yield shuffles[:, : count - count % size].reshape(-1, size)


def _log_prior(sets: NDArray[np.intp], suspects: int, earlier: int) -> float:
    """Of each of these sets, which stand for all of their size among the suspects."""
    listed, size = sets.shape
    of_size = (_BY_ITSELF, _ONE_CULPRIT)[size] if size < 2 else _MORE_CULPRITS / (size * (size - 1))
    among_suspects = math.comb(suspects, size)
    rivals = min(math.comb(earlier, size), among_suspects * _MOST_RIVALS)
    return math.log(of_size / listed) + math.log(among_suspects) - math.log(rivals)


def _log_sway(hinted: NDArray[np.bool_], hinted_share: float) -> Floats:
    """Weight each set's prior by the hints. `hinted` has a row for each set and a column for each member."""
    by_chance = 1 - (1 - hinted_share) ** hinted.shape[1]
    if not by_chance:
        return np.zeros(len(hinted))
    return np.asarray(np.log(1 - _TRUST_IN_A_HINT + _TRUST_IN_A_HINT * hinted.any(axis=1) / by_chance))

"""Find the first sample from which two replicas' parameters differ for good."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from firstfault.platforms.pytorch.replicas.files import Key, Replica, Taken

# Relative distances that unlike devices can leave, by rounding one update in two ways.
_ROUNDING, _NARROW_ROUNDING = 1e-5, 1e-3


@dataclass
class Drift:
    one: Replica
    other: Replica
    before: Key | None  # the last sample in which they were equal
    first: Key
    last: Key
    names: list[str]  # of the parameters that differ in the first sample, in the model's order
    distance: float  # the largest in the last sample, as a share of its parameter's size
    beyond_rounding: bool

    @property
    def seen(self) -> Taken:
        return self.other.samples[self.first]


def drifts(one: Replica, other: Replica) -> Iterator[Drift]:
    """Only samples that both have are compared, so a rank that is behind makes no difference."""
    common = sorted(one.samples.keys() & other.samples.keys())
    for optimizer in {optimizer for optimizer, _ in common}:
        keys = [key for key in common if key[0] == optimizer]
        at = len(keys)
        while at and _differing(one.samples[keys[at - 1]], other.samples[keys[at - 1]]):
            at -= 1
        if at == len(keys):
            continue
        mine, theirs = one.samples[keys[-1]], other.samples[keys[-1]]
        distances = {name: _distance(mine.summaries[name], theirs.summaries[name]) for name in _differing(mine, theirs)}
        narrow = set(mine.described.narrow)
        beyond = any(far > (_NARROW_ROUNDING if name in narrow else _ROUNDING) for name, far in distances.items())
        names = _differing(one.samples[keys[at]], other.samples[keys[at]])
        yield Drift(
            one, other, keys[at - 1] if at else None, keys[at], keys[-1], names, max(distances.values()), beyond
        )


def _differing(one: Taken, other: Taken) -> list[str]:
    """NaN is another check's to report, and its bits need not agree."""
    pairs = ((name, mine, other.summaries.get(name)) for name, mine in one.summaries.items())
    return [
        name
        for name, mine, theirs in pairs
        if theirs is not None and mine["hash"] != theirs["hash"] and not math.isnan(mine["peak"] + theirs["peak"])
    ]


def _distance(one: np.void, other: np.void) -> float:
    size = math.sqrt(max(one["squares"], other["squares"]))
    return float(np.linalg.norm(one["sketch"].astype(float) - other["sketch"])) / size if size else 0.0

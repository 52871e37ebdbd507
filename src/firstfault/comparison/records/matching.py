"""Match each side's records against the other's, within each field's tolerance."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from firstfault.comparison.storage import Array, Flags, Positions
from firstfault.model.comparison import Similarity
from firstfault.model.errors import InputError

Value = int | float | str | None
Record = Mapping[str, Value]

_MOST_CANDIDATES = 20_000_000
_FEW = 32  # records, which are quicker to try than to sort
_BATCH = 1 << 18  # pairs
_MOST_NEAR_MISS_WORK = 50_000_000  # pairs
_NEAR = 10  # times a locating field's limit


@dataclass(frozen=True)
class Rule:
    """With no limit, the field must be equal. A difference equal to the limit passes."""

    absolute: float = 0.0
    relative: float = 0.0  # of the larger of the two
    locates: bool = False  # says where a finding is, and not what it measures

    @property
    def exact(self) -> bool:
        return not (self.absolute or self.relative)

    def passes(self, ours: Array, theirs: Array, times: float = 1) -> Flags:
        with np.errstate(invalid="ignore", over="ignore"):
            limit = times * (self.absolute + self.relative * np.maximum(np.abs(ours), np.abs(theirs)))
            close = (np.abs(ours - theirs) <= limit * (1 + 1e-9)) & (limit < np.inf)
        passes: Flags = close | (ours == theirs) | (np.isnan(ours) & np.isnan(theirs))
        return passes

    def __str__(self) -> str:
        parts = [f"{self.absolute:.3g}"] if self.absolute else []
        parts += [f"{100 * self.relative:.3g}%"] if self.relative else []
        return " + ".join(parts) or "exact"


@dataclass(frozen=True)
class NearMiss:
    index: int
    other: int
    fields: list[str]  # those out of tolerance


class Matching:
    """A record is matched if any on the other side is within tolerance, so several may share one."""

    def __init__(self, sides: tuple[Sequence[Record], Sequence[Record]], rules: Mapping[str, Rule]) -> None:
        self._rules = rules
        self._sizes = len(sides[0]), len(sides[1])
        records = [*sides[0], *sides[1]]
        # A field is a code, which must be equal, and a number, which must be close.
        self._codes, self._numbers = {}, {}
        for name, rule in rules.items():
            values = [record.get(name) for record in records]
            measured = [not rule.exact and isinstance(value, int | float) for value in values]
            keys = [
                () if number else "nan" if value != value else value
                for value, number in zip(values, measured, strict=True)
            ]
            self._codes[name] = _coded(keys)
            self._numbers[name] = np.array(
                [_as_float(value) if number else 0.0 for value, number in zip(values, measured, strict=True)]
            )
        self._groups = _coded(
            list(zip(*(codes.tolist() for codes in self._codes.values()), strict=True)) or [()] * len(records)
        )
        spelled = (map(repr, numbers.tolist()) for numbers in self._numbers.values())
        self._kinds = _coded(list(zip(self._groups.tolist(), *spelled, strict=True)))
        self._clusters = self._cluster()
        counts = [Counter(self._clusters[part].tolist()) for part in self._parts()]
        self.matched = tuple(
            np.array([cluster in other for cluster in self._clusters[part].tolist()], bool)
            for part, other in zip(self._parts(), counts[::-1], strict=True)
        )
        # Records beyond the number that their counterparts account for.
        self.surplus = tuple(
            sum(max(count - other[cluster], 0) for cluster, count in own.items() if cluster in other)
            for own, other in (counts, counts[::-1])
        )

    def _parts(self) -> tuple[slice, slice]:
        return slice(self._sizes[0]), slice(self._sizes[0], None)

    def _cluster(self) -> Positions:
        """A label for each record, shared by those that are linked through matches."""
        parent = list(range(2 * self._kinds.size))

        def root(node: int) -> int:
            while parent[node] != node:
                parent[node] = parent[parent[node]]
                node = parent[node]
            return node

        nodes = 2 * self._kinds + (np.arange(self._kinds.size) >= self._sizes[0])
        distinct = np.unique(nodes, return_index=True)[1]
        for ours, theirs in self._pairs(distinct[distinct < self._sizes[0]], distinct[distinct >= self._sizes[0]]):
            for one, other in zip(nodes[ours].tolist(), nodes[theirs].tolist(), strict=True):
                parent[root(one)] = root(other)
        return np.array([root(node) for node in nodes.tolist()], np.int64)

    def _pairs(self, ours: Positions, theirs: Positions) -> Iterator[tuple[Positions, Positions]]:
        """Sorts one side by the field that narrows the search most, and tries only the records within its reach."""
        narrowing = [name for name, rule in self._rules.items() if not rule.exact and ours.size > _FEW]
        searches = [self._search(ours, theirs, name) for name in narrowing]
        order, low, counts = min(searches or [self._search(ours, theirs, None)], key=lambda search: search[2].sum())
        if counts.sum() > _MOST_CANDIDATES:
            raise InputError(
                "the tolerances are so wide that nearly every record matches every other", fix="narrow one"
            )
        for part in np.split(np.arange(ours.size), np.flatnonzero(np.diff(np.cumsum(counts) // _BATCH)) + 1):
            steps = np.arange(counts[part].sum()) - np.repeat(np.cumsum(counts[part]) - counts[part], counts[part])
            one, other = np.repeat(ours[part], counts[part]), order[np.repeat(low[part], counts[part]) + steps]
            for name, rule in self._rules.items():
                passes = rule.passes(self._numbers[name][one], self._numbers[name][other])
                one, other = one[passes], other[passes]
            yield one, other

    def _search(self, ours: Positions, theirs: Positions, name: str | None) -> tuple[Positions, Positions, Positions]:
        rule = self._rules[name] if name else Rule()
        values = (
            np.nan_to_num(self._numbers[name], nan=1e300, posinf=1e300, neginf=-1e300) if name else self._groups * 0.0
        )
        with np.errstate(over="ignore"):
            reach = 1.001 * (rule.absolute + rule.relative * np.abs(values[ours])) / max(1 - rule.relative, 1e-12)
        keys = self._groups[theirs] + 1j * values[theirs]  # complex numbers sort by group, then by value
        order = np.argsort(keys)
        least, most = (self._groups[ours] + 1j * np.clip(values[ours] + by, -1e308, 1e308) for by in (-reach, reach))
        low, high = np.searchsorted(keys[order], least, "left"), np.searchsorted(keys[order], most, "right")
        return theirs[order], low, high - low

    def near_misses(self, side: int) -> list[NearMiss] | None:
        """Unmatched records that have a counterpart all the same. None if there are too many to search.

        It lies near in every locating field or, with none of those, it is unmatched too and fails in one field alone.
        """
        offsets = (0, self._sizes[0])
        locating = [name for name, rule in self._rules.items() if rule.locates]
        ours = np.flatnonzero(~self.matched[side]) + offsets[side]
        theirs = np.flatnonzero(~self.matched[1 - side] | bool(locating)) + offsets[1 - side]
        if ours.size * theirs.size > _MOST_NEAR_MISS_WORK:
            return None
        misses = []
        for one in ours.tolist() if theirs.size and len(self._rules) > 1 else ():
            failures = np.array([~self._passes(name, one, theirs, 1) for name in self._rules])
            if locating:
                near = np.all([self._passes(name, one, theirs, _NEAR) for name in locating], axis=0)
            else:
                near = failures.sum(axis=0) == 1
            if near.any():
                best = int(np.where(near, failures.sum(axis=0), len(self._rules) + 1).argmin())
                fields = [name for name, failed in zip(self._rules, failures[:, best], strict=True) if failed]
                misses.append(NearMiss(one - offsets[side], int(theirs[best]) - offsets[1 - side], fields))
        return misses

    def _passes(self, name: str, one: int, others: Positions, times: float) -> Flags:
        codes, numbers = self._codes[name], self._numbers[name]
        passes: Flags = (codes[others] == codes[one]) & self._rules[name].passes(numbers[one], numbers[others], times)
        return passes


def _coded(keys: Sequence[object]) -> Positions:
    codes: defaultdict[object, int] = defaultdict(lambda: len(codes))
    return np.array([codes[key] for key in keys], np.int64)


def _as_float(value: Value) -> float:
    try:
        return float(value or 0)
    except OverflowError:
        return math.inf


def similarity(matched: tuple[int, int], totals: tuple[int, int]) -> Similarity:
    """Strong if every record is matched; weak if, on each side, at least one and at least half are."""
    if matched == totals:
        return Similarity.STRONG
    weak = all(count and 2 * count >= total for count, total in zip(matched, totals, strict=True))
    return Similarity.WEAK if weak else Similarity.DIFFERENT

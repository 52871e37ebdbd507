"""Find the conditions, such as a host or a driver, that separate failed jobs from good ones.

Each value of a field, and each threshold of a number, is tried with Fisher's exact test, and its chance is multiplied
by the number tried. The best one's jobs are then set aside, so that what merely goes along with it is not named too.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from firstfault.model.batch import Capped, Factor, Rate
from firstfault.model.cause import Cause

_SIGNIFICANT = math.log(0.01)
_LEAST_RATIO = 2  # with enough jobs, a trifling difference is significant too
_MOST_CAUSES = 4
_MOST_FOR_A_CAUSE = 3


class Split(NamedTuple):
    field: str
    relation: str  # "is", "is at most" or "is at least"
    value: str | float
    bad: int
    size: int
    all_bad: int  # among the jobs that have this field
    all_size: int

    @property
    def condition(self) -> str:
        return f"{self.field} {self.relation} {self.value if isinstance(self.value, str) else f'{self.value:.12g}'}"

    @property
    def is_marked(self) -> bool:
        others = self.all_size - self.size
        return others > 0 < self.bad and self.bad * others >= _LEAST_RATIO * (self.all_bad - self.bad) * self.size


class Columns(NamedTuple):
    """Each field's value, by job."""

    words: Mapping[str, Mapping[int, str]]
    numbers: Mapping[str, Mapping[int, float]]

    def members(self, split: Split, among: set[int]) -> set[int]:
        if isinstance(split.value, str):
            return {job for job, value in self.words[split.field].items() if value == split.value} & among
        sign = 1 if split.relation == "is at most" else -1
        return {job for job, value in self.numbers[split.field].items() if sign * value <= sign * split.value} & among


def as_numbers(column: Mapping[int, str]) -> dict[int, float]:
    """Empty unless every value is a number."""
    try:
        numbers = {job: float(value) for job, value in column.items()}
    except ValueError:
        return {}
    return numbers if all(map(math.isfinite, numbers.values())) else {}


def factors(
    causes: Sequence[Cause | Capped | None],
    words: Mapping[str, Mapping[int, str]],
    numbers: Mapping[str, Mapping[int, float]],
) -> list[Factor]:
    """`causes` has each job's, or None for a good one."""
    columns = Columns(words, numbers)
    good = {job for job, cause in enumerate(causes) if cause is None}
    common = [cause for cause, _ in Counter(filter(None, causes)).most_common(_MOST_CAUSES)]
    searches = len(common) + (len(common) > 1)
    found: list[Factor] = []
    for cause in common:
        found += _separate(cause, {job for job, its in enumerate(causes) if its is cause}, good, columns, searches)
    if not found and len(common) > 1:  # one bad machine fails in many ways
        found += _separate(
            None, {job for job, its in enumerate(causes) if isinstance(its, Cause)}, good, columns, searches
        )
    return found


def _separate(
    cause: Cause | Capped | None, bad: set[int], good: set[int], columns: Columns, searches: int
) -> Iterator[Factor]:
    jobs = bad | good
    for _ in range(_MOST_FOR_A_CAUSE):
        splits, tried = _splits(bad & jobs, jobs, columns)
        ranked = sorted((_log_chance(split) + math.log(tried * searches), n) for n, split in enumerate(splits))
        if not ranked or ranked[0][0] > _SIGNIFICANT:
            return
        best = splits[ranked[0][1]]
        members = columns.members(best, jobs)
        others = (splits[n] for _, n in ranked[1:] if splits[n].field != best.field and splits[n].size == best.size)
        yield Factor(
            cause=cause,
            field=best.field,
            condition=best.condition,
            inside=Rate("", best.bad, best.size),
            outside=Rate("", best.all_bad - best.bad, best.all_size - best.size),
            chance=math.exp(ranked[0][0]),
            rivals=[
                split.condition for split in others if split.bad == best.bad and _same(split, members, columns, jobs)
            ],
        )
        jobs = jobs - members


def _same(split: Split, members: set[int], columns: Columns, jobs: set[int]) -> bool:
    return columns.members(split, jobs) == members


def _splits(bad: set[int], jobs: set[int], columns: Columns) -> tuple[list[Split], int]:
    """Those that stand out, and how many there were to choose from."""
    splits, tried = [], 0
    for field, column in columns.words.items():
        sizes = Counter(value for job, value in column.items() if job in jobs)
        failed = Counter(column[job] for job in bad if job in column)
        totals = failed.total(), sizes.total()
        splits += [Split(field, "is", value, count, sizes[value], *totals) for value, count in failed.items()]
        tried += len(sizes)
    for field, numbers in columns.numbers.items():
        counts = Counter(value for job, value in numbers.items() if job in jobs)
        faults = Counter(numbers[job] for job in bad if job in numbers)
        totals = faults.total(), counts.total()
        for relation in ("is at most", "is at least"):
            inside = size = 0
            for number in sorted(counts, reverse=relation == "is at least"):
                size += counts[number]
                if number in faults:  # the best threshold is always at a failed job
                    inside += faults[number]
                    splits.append(Split(field, relation, number, inside, size, *totals))
            tried += len(counts)
    return [split for split in splits if split.is_marked], tried


def _log_chance(split: Split) -> float:
    return log_tail(split.bad, split.size, split.all_bad, split.all_size)


def log_tail(bad: int, size: int, all_bad: int, all_size: int) -> float:
    """The logarithm of the chance that a random `size` of the jobs hold at least `bad` failed ones.

    SciPy has this, but importing it would take longer than reading ten thousand logs.
    """
    all_good = all_size - all_bad
    first = _log_choose(all_bad, bad) + _log_choose(all_good, size - bad) - _log_choose(all_size, size)
    total = term = 1.0
    for count in range(bad, min(size, all_bad)):
        term *= (all_bad - count) * (size - count) / ((count + 1) * (all_good - size + count + 1))
        total += term
        if term < total * 1e-9:
            break
    return first + math.log(total)


def _log_choose(n: int, k: int) -> float:
    return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)

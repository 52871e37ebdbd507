"""Group many jobs' verdicts by kind of fault, and compute their rates."""

from collections import Counter
from collections.abc import Sequence

from firstfault.judge.factors import as_numbers, factors
from firstfault.judge.fold import likeness_of
from firstfault.model.batch import Batch, FailureGroup, Judged, Rate
from firstfault.model.cause import Outcome

_BANDS = 5


def summed_up(jobs: list[Judged], names: Sequence[str], *, numeric: Sequence[str] = ()) -> Batch:
    """`names` are the fields, in order. Those in `numeric` are taken as quantities if every value is a number."""
    decided = [job for job in jobs if job.verdict.outcome is not Outcome.INCONCLUSIVE]
    causes = [job.verdict.fault.cause if job.verdict.fault else None for job in decided]
    columns = {name: {n: job.fields[name] for n, job in enumerate(decided) if name in job.fields} for name in names}
    quantities = {name: numbers for name in numeric if (numbers := as_numbers(columns[name]))}
    rates = {
        name: _by_band(quantities[name], causes) if name in quantities else _by_value(column, causes)
        for name, column in columns.items()
        if column
    }
    return Batch(
        jobs=jobs,
        outcomes=dict(Counter(job.verdict.outcome for job in jobs)),
        kinds=_kinds(jobs),
        rates=rates,
        factors=factors(causes, columns, quantities),
    )


def _kinds(jobs: Sequence[Judged]) -> list[FailureGroup]:
    kinds: dict[object, FailureGroup] = {}
    for job in jobs:
        if fault := job.verdict.fault:
            kinds.setdefault(likeness_of(fault), FailureGroup(fault.cause, fault.summary, 0, job.job)).count += 1
    return sorted(kinds.values(), key=lambda kind: -kind.count)


def _by_value(column: dict[int, str], causes: Sequence[object]) -> list[Rate]:
    faults = Counter(value for job, value in column.items() if causes[job])
    rates = [Rate(value, faults[value], count) for value, count in Counter(column.values()).items()]
    # By the faults beyond a value's share, so that one failed job of one does not top the list.
    usual = faults.total() / len(column)
    return sorted(rates, key=lambda rate: (usual * rate.jobs - rate.faults, rate.value))


def _by_band(column: dict[int, float], causes: Sequence[object]) -> list[Rate]:
    ordered = sorted(column, key=column.__getitem__)
    bands: list[list[int]] = [[]]
    for job in ordered:
        if len(bands[-1]) >= len(ordered) / _BANDS and column[job] != column[bands[-1][-1]]:
            bands.append([])
        bands[-1].append(job)
    rates = []
    for band in bands:
        low, high = column[band[0]], column[band[-1]]
        label = f"{low:g}" if low == high else f"{low:g} to {high:g}"
        rates.append(Rate(label, sum(1 for job in band if causes[job]), len(band)))
    return rates

"""Group many jobs' verdicts by kind of fault, and compute their rates."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain

from firstfault.judge.factors import as_numbers, factors
from firstfault.judge.fold import likeness_of
from firstfault.model.batch import Batch, Capped, FailureGroup, Judged, Rate
from firstfault.model.cause import Cause, Outcome
from firstfault.model.label import Label

_BANDS = 5


def summed_up(
    jobs: list[Judged],
    names: Sequence[str],
    *,
    numeric: Sequence[str] = (),
    candidates: Sequence[Mapping[str, str]] = (),
) -> Batch:
    """`names` are the fields, in order. Those in `numeric` are taken as quantities if every value is a number.

    `candidates` has more fields for each job. One that separates the failures is added to the jobs' own.
    """
    decided = [n for n, job in enumerate(jobs) if job.verdict.outcome is not Outcome.INCONCLUSIVE or _is_capped(job)]
    classes = [_class_of(jobs[n]) for n in decided]
    columns = _columns([jobs[n].fields for n in decided], names)
    quantities = {name: numbers for name in numeric if (numbers := as_numbers(columns[name]))}
    found = []
    if candidates and any(classes):
        rows = [candidates[n] for n in decided]
        more = _columns(rows, [name for name in dict.fromkeys(chain(*rows)) if name not in columns])
        more = {name: column for name, column in more.items() if not _repeats(column, columns.values())}
        numbers_too = {name: numbers for name, column in more.items() if (numbers := as_numbers(column))}
        # A value that hardly ever repeats, such as an id, names no group and would only raise the bar.
        words_too = {name: column for name, column in more.items() if 2 * len(set(column.values())) <= len(column)}
        found = factors(classes, columns | words_too, quantities | numbers_too)
        for name in dict.fromkeys(factor.field for factor in found if factor.field in more):
            columns[name] = more[name]
            quantities |= {name: numbers_too[name]} if name in numbers_too else {}
            for job, row in zip(jobs, candidates, strict=True):
                job.fields |= {name: row[name]} if name in row else {}
    faults = [job.verdict.fault for job in map(jobs.__getitem__, decided)]
    rates = {
        name: _by_band(quantities[name], faults) if name in quantities else _by_value(column, faults)
        for name, column in columns.items()
        if column
    }
    return Batch(
        jobs=jobs,
        outcomes=dict(Counter(job.verdict.outcome for job in jobs)),
        kinds=_kinds(jobs),
        rates=rates,
        # Many candidates must not drown a field that was asked for.
        factors=found or factors(classes, columns, quantities),
        candidates=len(set(chain(*candidates))),
    )


def _columns(rows: Sequence[Mapping[str, str]], names: Iterable[str]) -> dict[str, dict[int, str]]:
    return {name: {n: row[name] for n, row in enumerate(rows) if name in row} for name in names}


def _repeats(column: dict[int, str], known: Iterable[dict[int, str]]) -> bool:
    """Return whether a known field has the same values."""
    return any(all(other.get(job) == value for job, value in column.items()) for other in known)


def _is_capped(job: Judged) -> bool:
    verdict = job.verdict
    if verdict.fault:
        return bool(verdict.comparison and verdict.comparison.overflowed)
    return any(note.label == Label.CAPPED for note in verdict.warnings)


def _class_of(job: Judged) -> Cause | Capped | None:
    return Capped.CAPPED if _is_capped(job) else job.verdict.fault.cause if job.verdict.fault else None


def _kinds(jobs: Sequence[Judged]) -> list[FailureGroup]:
    kinds: dict[object, FailureGroup] = {}
    for job in jobs:
        if _is_capped(job):
            group = FailureGroup(Capped.CAPPED, "the result stopped at its limit, so it is not whole", 0, job.job)
            kinds.setdefault(Capped.CAPPED, group).count += 1
        elif fault := job.verdict.fault:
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

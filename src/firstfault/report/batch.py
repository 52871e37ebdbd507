"""Render many jobs' verdicts as text, JSON lines or CSV."""

import csv
import io
from collections.abc import Iterator, Sequence

import msgspec
from msgspec.structs import replace

from firstfault.model.batch import Batch, Factor, Judged, Rate
from firstfault.model.cause import Outcome
from firstfault.model.fault import Note
from firstfault.model.verdict import Verdict
from firstfault.model.wording import counted
from firstfault.report.as_json import as_builtins
from firstfault.report.masking import without_secrets
from firstfault.report.text import inert

_MOST_KINDS = 10
_MOST_VALUES = 5
_MOST_INCONCLUSIVE = 3
_LONGEST_SUMMARY = 110
_FAULT_COLUMNS = ("cause", "code", "rank", "kernel")
_FORMULA_STARTS = ("=", "+", "-", "@")


def as_text(batch: Batch) -> str:
    lines = [_headline(batch)]
    for heading, section in _sections(batch):
        lines += ["", heading, *(f"  {line}" for line in section)]
    return "".join(f"{inert(line).rstrip()}\n" for line in lines)


def as_verdict(batch: Batch) -> Verdict:
    """The same overview, for the page and the Markdown. Its outcome is the worst of the jobs'."""
    # Before summaries are cut and values parted from their names. The few jobs that are quoted are masked later.
    batch = replace(without_secrets(replace(batch, jobs=[])), jobs=batch.jobs)
    worst = next(each for each in (Outcome.FAULT, Outcome.INCONCLUSIVE, Outcome.CLEAN) if each in batch.outcomes)
    notes = [Note(heading, "jobs", lines=list(section)) for heading, section in _sections(batch)]
    return Verdict(outcome=worst, summary=_headline(batch), evidence=notes)


def factor_notes(batch: Batch) -> list[Note]:
    return [
        Note(first, "factor", lines=[line.strip() for line in rest]) for first, *rest in map(_factor, batch.factors)
    ]


def _headline(batch: Batch) -> str:
    total, count = len(batch.jobs), batch.outcomes
    faults, unknown = count.get(Outcome.FAULT, 0), count.get(Outcome.INCONCLUSIVE, 0)
    parts = [f"{faults:,} with a fault ({_percent(faults, total)})", f"{count.get(Outcome.CLEAN, 0):,} clean"]
    return f"{counted(total, 'job')}: {', '.join(parts)}" + (f", {unknown:,} inconclusive" if unknown else "")


def _sections(batch: Batch) -> Iterator[tuple[str, Iterator[str]]]:
    if batch.kinds:
        yield "faults by kind", _kinds(batch)
        yield "what separates bad from good", _factors(batch)
        for field, rates in batch.rates.items() if Outcome.FAULT in batch.outcomes else ():
            yield f"faults by {field}", _rates(rates)
    if unknown := batch.outcomes.get(Outcome.INCONCLUSIVE):
        yield "inconclusive", _inconclusive(batch.jobs, unknown)


def _kinds(batch: Batch) -> Iterator[str]:
    width = len(f"{batch.kinds[0].count:,}")
    for kind in batch.kinds[:_MOST_KINDS]:
        summary = kind.summary if len(kind.summary) <= _LONGEST_SUMMARY else kind.summary[:_LONGEST_SUMMARY] + "..."
        yield f"{kind.count:>{width},}  {kind.cause}: {summary}"
        yield f"{'':>{width}}  {'as in' if kind.count > 1 else 'in'} {kind.example}"
    if rest := batch.kinds[_MOST_KINDS:]:
        yield f"and {counted(sum(kind.count for kind in rest), 'job')} of {counted(len(rest), 'other kind')}"


def _factors(batch: Batch) -> Iterator[str]:
    for factor in batch.factors:
        yield from _factor(factor)
    tried = [*batch.rates, *([f"{counted(batch.candidates, 'value')} that the logs share"] if batch.candidates else [])]
    if not tried:
        yield "these logs name no host, device, driver or version: --field NAME=PATTERN extracts something to compare"
    elif not batch.factors:
        yield f"nothing beyond chance among {', '.join(tried)}: --field NAME=PATTERN adds another"


def _factor(factor: Factor) -> Iterator[str]:
    chance = f"p = {factor.chance:.1g}" if factor.chance >= 1e-6 else "p < 0.000001"
    yield f"{factor.condition}: {factor.cause or 'a fault'} in {_share(factor.inside)}"
    yield f"  against {_share(factor.outside)} of the rest   inferred, {chance}"
    if factor.rivals:
        yield f"  these are also exactly the jobs where {' and '.join(factor.rivals)}, so any may be the reason"


def _rates(rates: Sequence[Rate]) -> Iterator[str]:
    shown = list(rates[:_MOST_VALUES])
    if rest := rates[_MOST_VALUES:]:
        summed = Rate(counted(len(rest), "other"), sum(rate.faults for rate in rest), sum(rate.jobs for rate in rest))
        shown.append(summed if len(rest) > 1 else rest[0])
    width = max(len(rate.value) for rate in shown)
    for rate in shown:
        yield f"{rate.value:<{width}}  {_percent(rate.faults, rate.jobs):>6}  {rate.faults:,} of {rate.jobs:,}"


def _inconclusive(jobs: Sequence[Judged], count: int) -> Iterator[str]:
    unknown = [job for job in jobs if job.verdict.outcome is Outcome.INCONCLUSIVE]
    yield from (f"{job.job}: {job.verdict.summary}" for job in unknown[:_MOST_INCONCLUSIVE])
    if count > _MOST_INCONCLUSIVE:
        yield f"and {count - _MOST_INCONCLUSIVE:,} more, which --json and --csv list"


def _share(rate: Rate) -> str:
    return f"{rate.faults:,} of {counted(rate.jobs, 'job')} ({_percent(rate.faults, rate.jobs)})"


def _percent(part: int, whole: int) -> str:
    share = 100 * part / whole
    return f"{share:.0f}%" if part in (0, whole) else f"{min(max(share, 0.1), 99.9):.1f}%"


def as_json_lines(jobs: Sequence[Judged]) -> bytes:
    """Each line is a verdict, with the job's name and fields added."""
    records = ({"job": job.job, "fields": job.fields, **msgspec.structs.asdict(job.verdict)} for job in jobs)
    return b"".join(_json(record) + b"\n" for record in records)


def _json(record: object) -> bytes:
    try:
        return msgspec.json.encode(record)
    except UnicodeEncodeError:  # a file's name that is not UTF-8
        return msgspec.json.encode(as_builtins(record))


def as_csv(jobs: Sequence[Judged], fields: Sequence[str]) -> bytes:
    table = io.StringIO()
    writer = csv.writer(table)
    writer.writerow(map(_cell, ["job", "outcome", *_FAULT_COLUMNS, "summary", "log", "line", *fields]))
    for job in jobs:
        verdict, fault = job.verdict, job.verdict.fault
        place = (fault.log.file, fault.log.line) if fault and fault.log else (None, None)
        cells = [job.job, verdict.outcome, *(getattr(fault, name, None) for name in _FAULT_COLUMNS), verdict.summary]
        cells, values = without_secrets(([*cells, *place], job.fields))
        writer.writerow(map(_cell, [*cells, *map(values.get, fields)]))
    return table.getvalue().encode("utf-8-sig")  # the mark tells Excel the encoding


def _cell(value: object) -> str:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    text = "" if value is None else inert(str(value))
    is_number = text.removeprefix("-").replace(".", "", 1).isdigit()
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) and not is_number else text

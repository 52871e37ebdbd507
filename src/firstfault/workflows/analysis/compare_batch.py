"""`compare --each`: compare each work unit's replicas, and explain the logs of those that disagree."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from firstfault.comparison import Options
from firstfault.comparison.metadata import listed
from firstfault.comparison.replicas.files import logs_of, results_and_logs
from firstfault.comparison.replicas.overview import overview
from firstfault.comparison.replicas.units import Grouping, grouped
from firstfault.comparison.replicas.verdicts import verdicts_of
from firstfault.comparison.replicas.vote import Vote, compared, vote_on
from firstfault.judge.batch import summed_up
from firstfault.logs.project import checked
from firstfault.model.batch import Batch, Judged
from firstfault.model.cause import Outcome
from firstfault.model.errors import InputError
from firstfault.model.verdict import Verdict
from firstfault.report.progress import terminal_progress
from firstfault.workflows.analysis.explain_batch import BUILT_IN_FIELDS, all_judged
from firstfault.workflows.analysis.results import result_readers

_WORTH_A_PROCESS = 100  # units
_MOST_PROCESSES = 8


def compare_each(paths: Sequence[str], options: Options, unit: str | None = None) -> tuple[Verdict, Batch]:
    """The overview, and a job for each result. `unit` is a pattern that finds the work unit in a result's path."""
    skipped: list[Path] = []
    results, logs = results_and_logs(paths, skipped)
    if len(results) < 2:
        raise InputError("--each needs at least two results", fix="name the folder or folders that hold the replicas")

    @cache
    def agree(one: Path, other: Path) -> bool:
        return compared(one, other, options).outcome is Outcome.CLEAN

    grouping = grouped(results, None if unit is None else re.compile(checked(unit, "--unit")), agree)
    if not grouping.units:
        raise InputError(f"--unit '{unit}' is in no result's path", fix=f"one of them is {results[0].as_posix()}")
    votes = dict(zip(grouping.units, _votes(grouping, options), strict=True))
    log_of = logs_of(grouping.units, logs)
    read = {job.job: job for job in all_judged([str(log) for log in dict.fromkeys(log_of.values())], {})}
    explained = {result: read[str(log)] for result, log in log_of.items()}
    jobs = list(_jobs(results, votes, explained, options))
    verdict = overview(grouping, votes, jobs)
    if skipped:
        verdict.not_checked.append(f"what is hidden or no plain file: {listed(sorted(map(str, skipped)))}")
    return verdict, summed_up(jobs, BUILT_IN_FIELDS)


def _votes(grouping: Grouping, options: Options) -> list[Vote]:
    units, progress, votes = list(grouping.units.values()), terminal_progress(), []
    processes = min(os.cpu_count() or 1, _MOST_PROCESSES, len(units) // _WORTH_A_PROCESS)
    pool = ProcessPoolExecutor(processes) if processes > 1 else None
    try:
        voting = partial(_vote, replace(options, reading=replace(options.reading, platforms=())))
        for vote in pool.map(voting, units, chunksize=16) if pool else map(voting, units):
            votes.append(vote)
            progress.update(lambda: f"{len(votes):,} of {len(units):,} work units")
    finally:
        progress.clear()
        if pool:
            pool.shutdown(cancel_futures=True)
    return votes


def _vote(options: Options, replicas: Sequence[Path]) -> Vote:
    """Modules cannot be sent to another process, so the platforms' readers are looked up here."""
    return vote_on(replicas, replace(options, reading=replace(options.reading, platforms=result_readers())))


def _jobs(
    results: Sequence[Path], votes: Mapping[str, Vote], logs: Mapping[Path, Judged], options: Options
) -> Iterator[Judged]:
    judged = {
        result: (unit, verdict)
        for unit, vote in votes.items()
        for result, verdict in verdicts_of(vote, logs, options).items()
    }
    for result in results:
        if result not in judged:
            yield Judged(str(result), Verdict(outcome=Outcome.INCONCLUSIVE, summary="its work unit is not known"))
            continue
        (unit, verdict), log = judged[result], logs.get(result)
        yield Judged(str(result), verdict, {"unit": unit, **({"log": log.job, **log.fields} if log else {})})

"""What `compare` does with its arguments: two saved runs are compared by their traces, and anything else as results."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from firstfault.comparison import Options, compare_results
from firstfault.model.errors import InputError
from firstfault.model.verdict import Verdict
from firstfault.recorded.attempts import attempts_of, open_all, run_folders, stands_for_runs
from firstfault.runfolder.folder import SavedRun
from firstfault.runfolder.launch_trace import has_launch_trace


def compare_any(expected: Any, actuals: Sequence[Any], options: Options) -> Verdict:
    """With `--entry`, run folders are compared as folders, since a program may keep its results in one."""
    given = [expected, *actuals]
    runs = [_saved_runs(item) for item in given]
    if not actuals and not (runs[0] and _has_launches(runs[0])):
        raise InputError("two results are needed", fix="give EXPECTED and ACTUAL, or a folder of replicas with --each")
    if actuals and (options.entry is not None or not any(runs)):
        return compare_results(expected, actuals, options)
    if not all(runs):
        other = next(item for item, own in zip(given, runs, strict=True) if not own)
        if isinstance(other, str | os.PathLike) and not Path(other).exists():
            raise InputError(f"{other} does not exist")
        raise InputError("a saved run can be compared only with another", fix="give two folders from `run --trace`")
    tolerance = options.tolerance
    if len(runs) > 2:
        raise InputError("saved runs are compared two at a time", fix="give the good run, then the one in doubt")
    if tolerance.atol is not None or tolerance.ulp is not None:
        raise InputError(
            "a trace keeps no single values, so --atol and --ulp do not apply", fix="use --rtol or --exact"
        )
    if all(map(_has_launches, runs)):
        from firstfault.recorded.launches.pairs import Tolerance
        from firstfault.workflows.analysis.launch_traces import compare_launches

        verdict = compare_launches(runs[0] if actuals else None, runs[-1], Tolerance(tolerance.rtol, tolerance.exact))
        if verdict.fault or not (actuals and all(has_trace(own[0]) for own in runs)):
            return verdict
    from firstfault.comparison.traces.runs import compare_traces

    return compare_traces(runs[0], runs[1], rtol=tolerance.rtol, exact=tolerance.exact)


def has_trace(run: SavedRun) -> bool:
    from firstfault.runfolder.op_trace import trace_folders

    return bool(trace_folders(run.path))


def _has_launches(runs: Sequence[SavedRun]) -> bool:
    return any(has_launch_trace(run.path) for run in runs)


def _saved_runs(item: object) -> list[SavedRun]:
    """Return the run in a folder, or those of a job's latest attempt. A verdict stands for its folder."""
    item = item.run_folder if isinstance(item, Verdict) else item
    if not isinstance(item, str | os.PathLike) or not stands_for_runs(Path(item)):
        return []
    return attempts_of(open_all(run_folders(Path(item)), []))[-1].runs

"""Compare two results, and describe where and how they differ."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from firstfault.comparison.dispatch import Options
from firstfault.comparison.entries import Entries
from firstfault.comparison.readers.files import Reading, read_path
from firstfault.comparison.readers.objects import entries_of
from firstfault.comparison.repeats import across_runs
from firstfault.comparison.results import compare_entries
from firstfault.comparison.tolerance import Tolerance
from firstfault.model.verdict import Verdict

__all__ = ["Options", "Reading", "Tolerance", "compare_results"]


def compare_results(expected: Any, actuals: Sequence[Any], options: Options | None = None) -> Verdict:
    """Each result is a path, an array, a tensor, or a mapping or list of arrays and tensors."""
    options = options or Options()
    if isinstance(expected, str | os.PathLike) and Path(expected).is_dir():
        options = replace(options, skips_unreadable=True)
    names = [
        os.fspath(actual) if isinstance(actual, str | os.PathLike) else f"actual {at}" if len(actuals) > 1 else "actual"
        for at, actual in enumerate(actuals, 1)
    ]
    reference = _opened(expected, "expected", options.reading)
    runs = [_opened(actual, name, options.reading) for actual, name in zip(actuals, names, strict=True)]
    findings = [compare_entries(reference, run, options) for run in runs]
    if len(findings) == 1:
        return findings[0].verdict()
    by_data = replace(options, ignore_metadata=True)  # another date in a title does not make an error move
    return across_runs(names, findings, lambda i, j: not compare_entries(runs[i], runs[j], by_data).differs).verdict()


def _opened(result: Any, name: str, reading: Reading) -> Entries:
    return read_path(Path(result), reading) if isinstance(result, str | os.PathLike) else entries_of(result, name)

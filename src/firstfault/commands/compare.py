"""`firstfault compare`: whether two results agree and, if not, where and how they differ."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

from firstfault.comparison import Options, Tolerance
from firstfault.model.cause import Outcome
from firstfault.model.verdict import Verdict
from firstfault.workflows.analysis.compare_runs import compare_any
from firstfault.workflows.analysis.results import reading


def compare(
    expected: Any,
    actual: Any = None,
    *more_actuals: Any,
    rtol: float | None = None,
    atol: float | None = None,
    ulp: int | None = None,
    exact: bool = False,
    dtype: str | None = None,
    shape: Sequence[int] | None = None,
    entry: str | None = None,
    records: bool = False,
    fields: Mapping[str, str | float] | None = None,
    ignore_metadata: bool = False,
    check: bool = False,
) -> Verdict:
    """Compare results: files, folders, arrays, tensors, or mappings and lists of arrays and tensors.

    Two runs made with `trace=True`, given as their verdicts or folders, are compared value by value. One such
    run of an OpenCL or CUDA program may be given alone, to compare its launches with each other.

    `rtol`, `atol`, `ulp` and `exact` replace the default tolerance for floats. `dtype` and `shape` describe raw
    binary files. `entry` is a pattern for the named entries to compare. `records` takes text as unordered lists,
    and `fields` gives their tolerances: `{"freq": 0.01, "power": "1%", "id": "ignore"}`. `ignore_metadata` lets
    titles, comments and attributes differ.

    With `check`, a verdict that is not clean raises an AssertionError that holds the report.
    """
    __tracebackhide__ = True  # pytest then points at the caller's line
    options = Options(
        Tolerance(rtol, atol, ulp, exact),
        reading(dtype, shape),
        entry,
        records=records,
        fields=fields or {},
        ignore_metadata=ignore_metadata,
    )
    verdict = compare_any(expected, [] if actual is None else [actual, *more_actuals], options)
    if check and verdict.outcome is not Outcome.CLEAN:
        from firstfault.report.terminal import show

        report = io.StringIO()
        show(verdict, report)
        raise AssertionError(report.getvalue().rstrip())
    return verdict

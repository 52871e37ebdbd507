"""Count what was compared and what differed, as JSON and as text."""

import difflib
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any

from differences import Run, differences
from runner import ALONE, Runs

SHOWN = 8  # differences printed for each batch and mode; the JSON has them all


def summarize(batches: Mapping[str, Runs]) -> list[dict[str, Any]]:
    """Return one row for each batch and mode."""
    rows = []
    for batch, runs in batches.items():
        first = runs[ALONE][0]
        for mode, (run, *_) in sorted(runs.items(), key=lambda item: item[0] != ALONE):
            compared = [record for test, record in run.tests.items() if test in first.tests]
            found = [] if mode == ALONE else differences(runs[ALONE], run)
            rows.append(
                {
                    "batch": batch,
                    "mode": mode,
                    "status": run.status,
                    "seconds": round(run.seconds, 1),
                    "counts": count(compared),
                    "differences": [asdict(difference) for difference in found],
                    "verdict": run.verdict,
                    "failures": failures(run),
                    "slowest": Counter({test: each.get("seconds", 0) for test, each in run.tests.items()}).most_common(
                        5
                    ),
                    "stderr": run.stderr[-4000:],
                }
            )
    return rows


def count(records: list[dict[str, Any]]) -> dict[str, int]:
    return {
        **Counter(record["outcome"] for record in records),
        "with arrays hashed": sum(bool(record.get("arrays")) for record in records),
        "on the GPU": sum(bool(record.get("used_gpu")) for record in records),
    }


def failures(run: Run) -> dict[str, str]:
    return {
        test: record["error"] for test, record in run.tests.items() if record["outcome"] not in ("passed", "skipped")
    }


def problems(row: Mapping[str, Any]) -> Iterator[str]:
    """Yield the reasons why a row does not show that the program was left as it is."""
    if row["status"] is None:
        yield "ran out of time"
    elif not row["counts"].get("passed"):
        yield f"no test passed: {' '.join([*row['failures'].values(), row['stderr']])[-500:]}"
    if "not collected" in row["counts"]:
        yield "a test file could not be imported"
    if number := sum(difference["cause"] != "flaky" for difference in row["differences"]):
        yield f"{number} differences"


def describe(rows: list[dict[str, Any]]) -> Iterator[str]:
    for row in rows:
        where = f"{row['batch']}, {row['mode']}"
        for problem in problems(row):
            yield f"{where}: {problem}"
        if row["verdict"].get("outcome", "clean") != "clean" and not row["failures"]:
            yield f"{where}: tests passed, verdict {row['verdict']['outcome']}: {row['verdict']['summary']}"
        for difference in [each for each in row["differences"] if each["cause"] != "flaky"][:SHOWN]:
            yield "  {test}: {aspect} ({cause})".format(**difference)
            lines = difflib.unified_diff(
                str(difference["alone"]).split("\n"), str(difference["watched"]).split("\n"), n=0
            )
            yield from [f"    {line[:160]}" for line in lines if not line.startswith(("---", "+++", "@@"))][:4]
    yield ""
    for mode in dict.fromkeys(row["mode"] for row in rows):
        totals: Counter[str] = Counter()
        for row in rows:
            if row["mode"] == mode:
                totals.update(row["counts"])
                differing = {(each["test"], each["cause"]) for each in row["differences"]}
                totals.update(f"differ ({cause})" for _, cause in differing)
        yield f"{mode:<12}" + ", ".join(f"{number} {what}" for what, number in totals.items() if number)

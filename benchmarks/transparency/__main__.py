"""Run other projects' tests alone and under each mode of `firstfault run`, and compare what they did.

Exits 1 if firstfault changed a test's outcome, output or results, or if some tests could not be compared.
"""

import argparse
import json
import shutil
import subprocess
import sys
from pathlib import Path

from fetch import fetch
from runner import run_all
from suites import BATCHES, MODES
from summary import describe, problems, summarize


def parser() -> argparse.ArgumentParser:
    common = argparse.ArgumentParser(add_help=False)
    default = Path(__file__).resolve().parents[2] / "build" / "transparency"
    common.add_argument("--folder", type=Path, default=default, help="where the tests are kept (build/transparency)")
    main = argparse.ArgumentParser(prog="python benchmarks/transparency", description=__doc__)
    steps = main.add_subparsers(dest="step", required=True)
    download = steps.add_parser("fetch", parents=[common], help="download the pinned tests")
    download.add_argument("--lightning", metavar="DIR", help="a local clone of Lightning, to use instead of GitHub")
    run = steps.add_parser("compare", parents=[common], help="run them, with no network")
    names = sorted({name for batch in BATCHES for name in (batch.framework, batch.name)})
    run.add_argument("tests", nargs="+", choices=names, metavar="TESTS", help=f"any of: {', '.join(names)}")
    run.add_argument("--modes", nargs="+", choices=MODES, default=list(MODES))
    run.add_argument("--jobs", type=int, default=1, help="test processes to run at once")
    run.add_argument("--time-limit", type=float, default=7200, metavar="S", help="then report what has been compared")
    run.add_argument("--json", type=Path, metavar="FILE", help="also write every count, difference and verdict")
    return main


def compare(options: argparse.Namespace) -> int:
    folder = options.folder.resolve()
    batches = [batch for batch in BATCHES if {batch.framework, batch.name} & set(options.tests)]
    if missing := [batch.folder for batch in batches if not (folder / batch.folder).is_dir()]:
        sys.exit(f"{folder / missing[0]} is missing: run `python benchmarks/transparency fetch` first")
    if not shutil.which("firstfault"):
        sys.exit("firstfault is not on PATH")
    rows = summarize(run_all(batches, options.modes, folder, options.jobs, options.time_limit))
    if options.json:
        options.json.write_text(json.dumps(rows, indent=1))
    print("", *describe(rows), sep="\n")
    return int(any(any(problems(row)) for row in rows))


if __name__ == "__main__":
    options = parser().parse_args()
    if options.step == "compare":
        sys.exit(compare(options))
    try:
        fetch(options.folder, {"lightning": options.lightning} if options.lightning else {})
    except subprocess.CalledProcessError as error:
        sys.exit(f"could not fetch the tests: {error}")

"""The time and memory that `compare` takes for two long traces that differ by rounding throughout.

Fused attention is traced against hand-written attention, and each trace is repeated to the wanted length.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from measure import FIRSTFAULT, once, report

from firstfault.runfolder.op_trace import NONE, read_trace, trace_folders

PROGRAM = Path(__file__).with_name("programs") / "small_model.py"


def lengthen(run: Path, copy: Path, times: int) -> None:
    shutil.copytree(run, copy)
    trace, (folder,) = read_trace(*trace_folders(run)), trace_folders(copy)
    with (folder / "rows.bin").open("ab") as rows, (folder / "edges.bin").open("ab") as edges:
        for turn in range(1, times):
            more_rows, more_edges = trace.rows.copy(), trace.edges.copy()
            more_rows["step"] += turn * trace.about.steps
            more_rows["summary"][more_rows["summary"] != NONE] += turn * len(trace.summaries)
            more_edges.view(np.uint32)[:] += turn * len(trace.rows)
            rows.write(more_rows.tobytes())
            edges.write(more_edges.tobytes())
    with (folder / "summaries.bin").open("ab") as summaries:
        for _ in range(1, times):
            summaries.write(trace.summaries.tobytes())


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        runs = [Path(scratch, way) for way in ("fused", "by-hand")]
        for run in runs:
            once([*FIRSTFAULT, "run", "--trace", "--out", run, "--", sys.executable, PROGRAM, run.name])
        values = len(read_trace(*trace_folders(runs[0])).summaries)
        for wanted in (250_000, 1_000_000, 2_000_000):
            copies = [run.with_suffix(".long") for run in runs]
            for run, copy in zip(runs, copies, strict=True):
                lengthen(run, copy, -(-wanted // values))
            sample = once([*FIRSTFAULT, "compare", *copies])
            if sample.status:
                sys.exit(sample.output)
            is_target = wanted == 1_000_000
            report(f"comparing {wanted:,} values", sample.seconds, " s", 5 if is_target else None)
            report("its peak memory", sample.peak_megabytes, " MB", 500 if is_target else None)
            for copy in copies:
                shutil.rmtree(copy)


if __name__ == "__main__":
    main()

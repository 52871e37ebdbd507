"""Read one job's files to a verdict, and show the progress through long logs."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from firstfault.logs.blocks import Block
from firstfault.logs.scratch import Scratch
from firstfault.model.errors import InputError
from firstfault.model.verdict import Verdict
from firstfault.model.wording import rounded_size
from firstfault.report.progress import terminal_progress
from firstfault.workflows.analysis.inputs import Examiner


def explain_job(names: Sequence[str]) -> Verdict:
    if capsule := next((name for name in names if Path(name, "capsule.json").is_file()), None):
        fix = shlex.join(["firstfault", "replay", capsule])
        raise InputError(f"{capsule} is a capsule, which holds a launch to run and not a log", fix=fix)
    examiner, progress = Examiner(), terminal_progress()
    done = 0

    def describe() -> str:
        logs = [source for source in inputs.sources if source.is_log]
        total = "" if any(log.compressed for log in logs) else rounded_size(sum(log.size for log in logs))
        return f"reading logs: {rounded_size(done)}" + (f" of {total}" if total else "")

    def seen(block: Block) -> None:
        nonlocal done
        done += block.end - block.start
        progress.update(describe)

    with Scratch() as scratch:
        inputs = examiner.gather(names, scratch)
        try:
            return examiner.verdict(inputs, seen)
        finally:
            progress.clear()

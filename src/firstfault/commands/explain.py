"""`explain`: a verdict on evidence that already exists."""

import os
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

Name = str | os.PathLike[str]


def explain(*paths: Name | Sequence[Name], source: Name | None = None) -> Verdict:
    """Find the first fault in one job's logs, folders, bundles and dumps, or in a saved run. `-` is standard input.

    `source` is the folder of the program's source, in which to find the line that an error names.
    """
    names = [os.fspath(name) for path in paths for name in ([path] if isinstance(path, str | os.PathLike) else path)]
    if not names or not all(names):
        raise InputError("nothing to explain", fix="name a log, a folder or a dump, or pipe a log in")
    if source is None:
        return _read(names)
    from firstfault.logs.source_tree import SourceTree

    tree = SourceTree(os.fspath(source))
    return tree.annotated(_read(names))


def _read(names: Sequence[str]) -> Verdict:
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

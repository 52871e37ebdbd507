"""`firstfault replay`: run one captured launch again."""

import math
import os
import shlex
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from firstfault.capsules.contents import export as export_buffers
from firstfault.capsules.contents import make_export_folder, set_types
from firstfault.capsules.format import Capsule, open_capsule
from firstfault.model.cause import Action, Outcome
from firstfault.model.errors import InputError
from firstfault.model.fault import Note, Step
from firstfault.model.verdict import Verdict
from firstfault.model.wording import counted
from firstfault.platforms.api import Replayed
from firstfault.workflows.replay.pack import replayer_of
from firstfault.workflows.replay.trials import Replay

DEFAULT_TIMEOUT = 600.0
_MOST_REPEATS = 1_000_000


def replay(
    capsule: str | os.PathLike[str],
    *,
    devices: Sequence[str | int] = (),
    repeat: int = 1,
    check: bool = False,
    export: str | os.PathLike[str] | None = None,
    dtypes: Sequence[str] = (),
    timeout: float = DEFAULT_TIMEOUT,
) -> Verdict:
    """Run a capsule's launch in a child process, `repeat` times on each of `devices`, and compare the results.

    `check` also runs it under the platform's checker. `export` names a folder for every buffer as .npy, before and
    after. `dtypes` gives the types that the capsule lacks: `["argument0=float16"]`. `timeout` is for each child.
    """
    if not 1 <= repeat <= _MOST_REPEATS:
        raise InputError(f"--repeat needs a number from 1 to {_MOST_REPEATS:,}, not {repeat}")
    if not 0 < timeout < math.inf:
        raise InputError(f"--timeout needs a number of seconds above 0, not {timeout:g}")
    opened = open_capsule(Path(capsule))
    set_types(opened, [dtypes] if isinstance(dtypes, str) else dtypes)
    named = [str(devices)] if isinstance(devices, str | int) else list(map(str, devices))
    if export is not None:
        make_export_folder(Path(export))
        export_buffers(opened, opened.path, Path(export), "before")
    with tempfile.TemporaryDirectory(prefix="firstfault-") as scratch:
        verdict, runs = _run(opened, named, repeat, check, Path(scratch), timeout)
        finished = [run for run in runs if run.outputs]
        if export is not None:
            for number, run in enumerate(finished, 1):
                export_buffers(opened, run.outputs[0], Path(export), f"after{number if len(finished) > 1 else ''}")
            stages = "before and after the launch" if finished else "before the launch"
            verdict.evidence.append(
                Note(f"{counted(len(opened.buffers), 'buffer')}, {stages}, in {export}", "exported")
            )
    return verdict


def _run(
    capsule: Capsule, devices: list[str], repeat: int, check: bool, scratch: Path, timeout: float
) -> tuple[Verdict, list[Replayed]]:
    replayer = replayer_of(capsule.kind)
    if replayer is None or sys.platform != "linux":
        why = f"`replay` cannot run a capsule of the kind {capsule.kind}" if not replayer else "`replay` needs Linux"
        step = Step(capsule.how_to_run or "Run the capsule's own script, or upgrade firstfault.")
        return Verdict(outcome=Outcome.INCONCLUSIVE, summary=why, next_steps=[step]), []
    work = Replay(capsule, replayer, scratch)
    for device in [*devices] or (None,):
        work.run(device, repeat, timeout)
    if check:
        work.check(devices[0] if devices else None, timeout)
    verdict = work.verdict()
    if not check and work.runs and not (verdict.fault and verdict.fault.thread):
        command = shlex.join(["firstfault", "replay", "--check", str(capsule.path)])
        verdict.next_steps.append(
            Step("Check it for stray accesses, races and uninitialised reads:", command, Action.REPLAY)
        )
    return verdict, work.runs

"""`firstfault replay`: run one captured launch again."""

import math
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

from firstfault.capsules.contents import export as export_buffers
from firstfault.capsules.contents import make_export_folder, set_types
from firstfault.capsules.format import open_capsule
from firstfault.model.errors import InputError
from firstfault.model.fault import Note
from firstfault.model.verdict import Verdict
from firstfault.model.wording import counted
from firstfault.workflows.replay.trials import replay_on_devices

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
        verdict, runs = replay_on_devices(opened, named, repeat, check, Path(scratch), timeout)
        finished = [run for run in runs if run.outputs]
        if export is not None:
            for number, run in enumerate(finished, 1):
                export_buffers(opened, run.outputs[0], Path(export), f"after{number if len(finished) > 1 else ''}")
            stages = "before and after the launch" if finished else "before the launch"
            verdict.evidence.append(
                Note(f"{counted(len(opened.buffers), 'buffer')}, {stages}, in {export}", "exported")
            )
    return verdict

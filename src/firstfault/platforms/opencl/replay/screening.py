"""Clear many healthy launches at once, in one process on Oclgrind and one on the device.

It only ever clears. A launch that draws a report, or whose two results differ, is left for a check of its own.
"""

import re
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from firstfault import children
from firstfault.capsules.agreement import Likeness, agreement
from firstfault.capsules.format import Capsule
from firstfault.platforms.api import Checked
from firstfault.platforms.opencl.replay import checking, oclgrind
from firstfault.platforms.opencl.replay.packing import SOURCE
from firstfault.platforms.opencl.replay.reports import has_reports
from firstfault.platforms.opencl.replay.running import guarded_run, require_pyopencl

_IN_TURN = Path(__file__).with_name("in_turn.py")
_FINISHED = re.compile(r"^run 1 finished in .*\n", re.M)
_LONGEST_LAUNCH = 10  # seconds; a slower one would hold up the rest


def screen(capsules: Sequence[Capsule], scratch: Path, timeout: float) -> list[Checked | None]:
    require_pyopencl()
    work, deadline = Path(tempfile.mkdtemp(dir=scratch)), time.monotonic() + timeout
    small = [capsule for capsule in capsules if SOURCE in capsule.files and not checking.is_large(capsule)]
    environment = oclgrind.environment(work) | oclgrind.RACES | oclgrind.UNINITIALISED
    simulated = _results(small, oclgrind.DEVICE, environment, work, deadline - timeout / 4)
    quiet = [capsule for capsule in small if capsule.path in simulated]
    real = _results(quiet, "", guarded_run([], work)[1], work, deadline)
    cleared = {
        capsule.path
        for capsule in quiet
        if capsule.path in real
        and agreement(capsule, simulated[capsule.path], real[capsule.path]).likeness is not Likeness.DIFFERENT
    }
    return [Checked(checked=[*checking.EVERY_CHECK]) if capsule.path in cleared else None for capsule in capsules]


def _results(
    waiting: list[Capsule], device: str, environment: Mapping[str, str], work: Path, deadline: float
) -> dict[Path, Path]:
    """Return the folder of results of each capsule that ran with no report, by the capsule's path."""
    results: dict[Path, Path] = {}
    while waiting and (timeout := deadline - time.monotonic()) > 0:
        out = Path(tempfile.mkdtemp(dir=work))
        log = out / "log"
        child = children.spawn([sys.executable, _IN_TURN, out, device, *(c.path for c in waiting)], environment, log)
        children.wait(child, timeout, stop=lambda: time.time() - log.stat().st_mtime > _LONGEST_LAUNCH)  # noqa: B023
        *printed, _ = _FINISHED.split(log.read_text(errors="replace"))
        # Oclgrind falls silent after so many reports, so nothing that follows is cleared.
        silent = next((at for at, text in enumerate(printed) if oclgrind.FELL_SILENT in text), len(printed))
        results |= {waiting[at].path: out / str(at) / "1" for at in range(silent) if not has_reports(printed[at])}
        waiting = waiting[silent + 1 :] if printed else []
    return results

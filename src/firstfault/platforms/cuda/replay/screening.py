"""Screen many launches at once, with one process for each of compute-sanitizer's tools.

It only ever clears. A launch that draws any report is left for a check of its own.
"""

import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from firstfault.capsules.format import Capsule
from firstfault.platforms.api import Checked
from firstfault.platforms.cuda.demangle import short_name
from firstfault.platforms.cuda.replay import checking
from firstfault.platforms.cuda.replay.details import details_of
from firstfault.platforms.cuda.replay.running import HIDDEN_BY_A_POOL, run_child
from firstfault.platforms.cuda.replay.sanitizer import read_reports

_IN_TURN = Path(__file__).with_name("in_turn.py")


def screen(capsules: Sequence[Capsule], scratch: Path, timeout: float) -> list[Checked | None]:
    sanitizer, deadline = checking.find_sanitizer(), time.monotonic() + timeout
    tools: list[tuple[Sequence[str], str, Callable[[Capsule], bool]]] = [
        (checking.MEMCHECK, "keep", lambda capsule: True),
        (checking.RACECHECK, "keep", lambda capsule: details_of(capsule).uses_shared_memory),
        (checking.INITCHECK, "skip", lambda capsule: any(buffer.unwritten for buffer in capsule.buffers)),
    ]
    left = list(capsules)
    for number, (tool, unwritten, applies) in enumerate(tools):
        command: list[str | Path] = [sanitizer, *tool, sys.executable, "-I", "-S", _IN_TURN]
        # A tool may use half of what is left, unless it is the last.
        until = deadline if number == len(tools) - 1 else (time.monotonic() + deadline) / 2
        passed = _passing([capsule for capsule in left if applies(capsule)], command, unwritten, scratch, until)
        left = [capsule for capsule in left if capsule.path in passed or not applies(capsule)]
    cleared = {capsule.path for capsule in left}
    return [_cleared(capsule) if capsule.path in cleared else None for capsule in capsules]


def _passing(
    waiting: list[Capsule], command: list[str | Path], unwritten: str, scratch: Path, deadline: float
) -> set[Path]:
    passed: set[Path] = set()
    while waiting and (timeout := deadline - time.monotonic()) > 0:
        paths = [capsule.path for capsule in waiting]
        attempt = run_child(lambda report: [*command, report, unwritten, *paths], scratch, timeout)  # noqa: B023
        reports = read_reports(attempt.printed)
        # Reports name a kernel and not a launch, and may be printed after later launches have finished.
        blamed = next((report.accesses[0].kernel for report in reports if report.accesses), None)
        names = [short_name(capsule.kernel) for capsule in waiting]
        if reports and blamed not in names:
            break
        clear = min(attempt.finished, names.index(blamed) if blamed else len(waiting))
        if attempt.status is None:
            clear = max(clear - 1, 0)  # its report may not have been printed yet
        passed.update(paths[:clear])
        if not attempt.finished and not reports:
            break
        waiting = waiting[clear + 1 :]
    return passed


def _cleared(capsule: Capsule) -> Checked:
    findings = Checked(checked=[checking.BOUNDS, checking.RACES], not_checked=[checking.GLOBAL_RACES])
    if any(buffer.unwritten is not None for buffer in capsule.buffers):
        findings.checked.append(checking.UNWRITTEN)
    if any(place.may_be_pool for place in details_of(capsule).places.values()):
        findings.not_checked.append(HIDDEN_BY_A_POOL)
    return findings

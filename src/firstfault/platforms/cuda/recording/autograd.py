"""Join a launch in one of PyTorch's backward passes to the forward line that made its autograd node."""

from collections.abc import Sequence

from firstfault.model.fault import Fault, Location
from firstfault.platforms.cuda.recording.process import Process
from firstfault.runfolder.recording import AtSite, RecordedLaunch

_MOST_LAUNCHES = 64


class _Node(AtSite, kw_only=True):
    """The row of native/recorder/cuda/checks/pytorch/autograd.c."""

    launch: int
    running: int
    made: int
    thread: int


def add_phase(fault: Fault, process: Process, launches: Sequence[RecordedLaunch]) -> None:
    """Claim only what all the candidate launches share."""
    rows = sorted(process.recording.rows("autograd-nodes", _Node), key=lambda row: -row.launch)
    if not rows:
        return
    found = [_forward_line(rows, launch) for launch in launches[:: len(launches) // _MOST_LAUNCHES + 1]]
    if all(in_backward for in_backward, _ in found):
        fault.phase = "backward"
        fault.forward_line = process.with_text(found[0][1]) if len(set(found)) == 1 else None


def _forward_line(newest_first: Sequence[_Node], launch: RecordedLaunch) -> tuple[bool, Location | None]:
    earlier = [row for row in newest_first if row.launch <= launch.number]
    running = next((row.running for row in earlier if row.thread == launch.thread), 0)
    if not running:
        return False, None
    return True, next((row.site for row in earlier if row.made == running), None)

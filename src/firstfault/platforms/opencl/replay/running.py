"""Run our own copy of a capsule's script in a child process."""

import filecmp
import re
import shutil
import sys
import tempfile
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from firstfault import children
from firstfault.capsules.format import Capsule
from firstfault.model.cause import Cause
from firstfault.model.event import Event, Role
from firstfault.platforms.api import CannotReplay, Replayed
from firstfault.platforms.opencl.arming import arm
from firstfault.platforms.opencl.recording import read_run
from firstfault.platforms.opencl.replay.details import details_of
from firstfault.platforms.opencl.replay.packing import BINARY, OWN_SCRIPT, SOURCE
from firstfault.runfolder.folder import SavedRun, create_run
from firstfault.runfolder.settings import Settings
from firstfault.watch.environment import unwatched_environment, watched_environment

_DEVICE = re.compile(r"^device: (.+)", re.M)
_LISTED = re.compile(r"^(opencl:\d+) is (.*\S)", re.M)
_FINISHED = re.compile(r"^run (\d+) finished in ([\d.]+) s$", re.M)
# These say that the device cannot run it, and nothing of the launch.
_NOT_THE_LAUNCH = (Cause.BUILD_FAILURE, Cause.ARCH_MISMATCH, Cause.NO_DEVICE, Cause.INVALID_API_USE)


class Ended(NamedTuple):
    pid: int
    status: int | None  # None if it ran out of time
    output: str

    @property
    def last_line(self) -> str:
        lines = [line for line in self.output.splitlines() if line.strip() and not _DEVICE.match(line)]
        errors = [line for line in lines if "error" in line.lower()]
        return (errors or lines or [f"it ended with status {self.status}"])[-1].strip()[:300]


def require_pyopencl() -> None:
    if not find_spec("pyopencl"):
        raise CannotReplay("replaying an OpenCL capsule needs pyopencl", command="pip install pyopencl")


def script_command(capsule: Capsule, *options: str) -> list[str]:
    require_pyopencl()
    details_of(capsule)
    capsule.file(SOURCE if SOURCE in capsule.files else BINARY)
    return [sys.executable, str(OWN_SCRIPT), str(capsule.path), *options]


def run_script(command: Sequence[str], environment: Mapping[str, str], timeout: float) -> Ended:
    with tempfile.NamedTemporaryFile() as output:
        child = children.spawn(command, environment, Path(output.name))
        return Ended(child.pid, children.wait(child, timeout), output.read().decode(errors="replace"))


def device_names(timeout: float) -> dict[str, str]:
    """Return the devices' names, by what --device calls them."""
    ended = run_script([sys.executable, str(OWN_SCRIPT), "--list"], unwatched_environment(), timeout)
    return dict(_LISTED.findall(ended.output))


def guarded_run(command: list[str], work: Path, hang_after: float | None = None) -> tuple[SavedRun, dict[str, str]]:
    """Make a run folder in `work`, and return it with the environment that records into it."""
    run, base = create_run(command, Settings(guard=True, hang_after=hang_after), work / "run"), unwatched_environment()
    return run, watched_environment(run, base, [arm(run.settings, run.path, base)])


def replay(
    capsule: Capsule, device: str | None, repeat: int, scratch: Path, timeout: float, flags: Sequence[str] = ()
) -> Replayed:
    work = Path(tempfile.mkdtemp(dir=scratch))
    options = [f"--repeat={repeat}", f"--out={work / 'out'}", *([f"--device={device}"] if device else [])]
    command = script_command(capsule, *options, *flags)
    hung = capsule.fault is not None and capsule.fault.cause is Cause.DEVICE_HANG
    run, environment = guarded_run(command, work, min(timeout / 2, 10) if hung else None)
    run.pid, run.exit_status, output = ended = run_script(command, environment, timeout)

    findings = read_run(run)
    event = _first_fault(findings.events, failed=ended.status != 0)
    if not (name := _DEVICE.search(output)):
        raise CannotReplay(ended.last_line, command="firstfault doctor")
    if event and event.fault.cause in _NOT_THE_LAUNCH:
        raise CannotReplay(f"{name[1]} cannot run this capsule: {event.fault.summary}")
    if not event and ended.status != 0:
        why = f"had not finished after {timeout:.0f} s" if ended.status is None else f"failed: {ended.last_line}"
        raise CannotReplay(f"the replay on {name[1]} {why}")
    finished = _FINISHED.findall(output)
    return Replayed(
        device=name[1].strip(),
        event=event,
        outputs=_distinct([work / "out" / number for number, _ in finished], capsule),
        seconds=min((float(seconds) for _, seconds in finished), default=None),
    )


def _first_fault(events: list[Event], *, failed: bool) -> Event | None:
    faults = [event for event in events if event.role is Role.FAULT or (failed and not event.outlived)]
    if event := min(faults, key=lambda event: event.time or 0, default=None):
        event.fault.pid = None
        if event.fault.launch:
            event.fault.launch.number = event.fault.launch.of = None
    return event


def _distinct(folders: list[Path], capsule: Capsule) -> list[Path]:
    """A run with the same bytes as the first shares its folder."""
    files = [buffer.file for buffer in capsule.buffers]
    for index, folder in enumerate(folders):
        folder.mkdir(parents=True, exist_ok=True)
        if index and len(filecmp.cmpfiles(folders[0], folder, files, shallow=False)[0]) == len(files):
            shutil.rmtree(folder)
            folders[index] = folders[0]
    return folders

"""What `platforms/KIND/replaying.py` offers, for capsules of that kind. Nothing in a capsule is ever imported."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from msgspec import Struct

from firstfault.capsules.format import Capsule
from firstfault.capsules.taken import Taken
from firstfault.model.event import Event, Findings
from firstfault.model.fault import Fault
from firstfault.runfolder.recording import Recording


class CannotReplay(Exception):
    """No device, a missing checker, a time-out: the verdict is inconclusive. `command` would put it right."""

    def __init__(self, message: str, *, command: str | None = None) -> None:
        super().__init__(message)
        self.command = command


class Replayed(Struct, kw_only=True):
    """A capsule's runs on one device."""

    device: str
    event: Event | None = None  # the fault that ended the runs, a broken guard zone included
    # For each run that finished, a folder that holds every buffer afterwards under its `file` name.
    # Runs with the same bytes may share one.
    outputs: list[Path] = []
    seconds: float | None = None  # of the quickest run
    not_checked: list[str] = []


class Replayer(Protocol):
    def capture_variables(self, scratch: Path) -> dict[str, str]:
        """More environment for every run of `diagnose`, such as what turns line information on."""

    def symbol_of(self, recording: Recording, fault: Fault) -> str | None:
        """The recorder's name for the kernel that this process's fault is in."""

    def pack(self, taken: Taken, capsule: Capsule) -> None:
        """Move the capture's files into `capsule.path`, add the script, and fill in what the row did not say."""

    def replay(self, capsule: Capsule, device: str | None, repeat: int, scratch: Path, timeout: float) -> Replayed:
        """Run it in a child process, from the same inputs each time. `device` is as the user typed it."""

    def check(self, capsule: Capsule, device: str | None, scratch: Path, timeout: float) -> Findings:
        """Run it under the checker, which may be done from several threads at once. The first event is the fault."""

    def screen(self, capsules: Sequence[Capsule], scratch: Path, timeout: float) -> list[Findings | None]:
        """Optional: a quicker way to clear many samples. None for each that needs a `check` of its own."""

    def name(self, symbol: str) -> str:
        """A kernel's short name, for a sentence."""

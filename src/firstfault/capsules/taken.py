"""Read the table of captured launches. The rows mirror native/recorder/record/capture.c."""

from collections.abc import Iterator
from contextlib import suppress
from enum import IntEnum
from pathlib import Path

from msgspec import Struct

from firstfault.model.fault import Dim3
from firstfault.runfolder.recording import Api, AtSite, Recording
from firstfault.runfolder.tables import DamagedRecording


class State(IntEnum):
    WRITING = 1
    RUNNING = 2  # its files are complete, and the process ended during the launch
    PASSED = 3
    FAULTED = 4
    DISAGREED = 5
    TOO_LARGE = 6
    SKIPPED = 7


class CaptureRow(AtSite, kw_only=True):
    launch: int
    time: int
    bytes: int
    api: int
    state: int
    kernel: int
    grid: Dim3
    block: Dim3
    in_graph: int
    why: str | None  # it was skipped


class Timing(Struct):
    nanoseconds: int  # of the longest launch
    launches: int
    api: int
    kernel: int


class Taken(Struct):
    """One capture, whose files are still in the platform's own form."""

    recording: Recording
    row: CaptureRow
    folder: Path

    @property
    def kind(self) -> str:
        return kind_of(self.recording)

    @property
    def symbol(self) -> str:
        return symbol_of(self.recording, self.row.kernel)

    @property
    def is_complete(self) -> bool:
        return State.RUNNING <= self.row.state <= State.DISAGREED


def kind_of(recording: Recording) -> str:
    return recording.api.name.lower()


def symbol_of(recording: Recording, kernel: int) -> str:
    row = recording.kernels.get(kernel)
    return (row and row.name) or "a kernel"


def recordings(run_folder: Path) -> Iterator[Recording]:
    """Each process, once for each API that it launched through."""
    for folder in sorted((run_folder / "processes").glob("*-*")):
        for api in Api:
            with suppress(DamagedRecording):  # the run's own verdict says so
                if (recording := Recording(folder, api)).kernels:
                    yield recording


def taken_in(run_folder: Path) -> list[Taken]:
    """List a run's captures, oldest first."""
    found = [
        Taken(recording, row, recording.folder / f"capture-{number}")
        for recording in recordings(run_folder)
        for number, row in enumerate(recording.rows("captures", CaptureRow), 1)
        if row.launch and row.api == recording.api
    ]
    return sorted(found, key=lambda taken: taken.row.time)


def timings_in(run_folder: Path) -> list[tuple[Recording, Timing]]:
    return [
        (recording, row)
        for recording in recordings(run_folder)
        for row in recording.rows("capture-times", Timing)
        if row.api == recording.api
    ]

"""Read the OpenCL and CUDA launches that `run --trace` recorded. Rows mirror native/recorder/record/trace.c."""

from enum import IntFlag
from pathlib import Path

from msgspec import Struct

from firstfault.model.fault import Dim3
from firstfault.runfolder.recording import Api, AtSite, Recording
from firstfault.runfolder.tables import DamagedRecording

LAUNCHES, BUFFERS = "traced-launches", "traced-buffers"


class Flag(IntFlag):
    HOST_WAITED = 1
    HAS_HIDDEN_INPUTS = 2  # textures, or memory that it reaches through pointers in its buffers


class Digest(Struct, kw_only=True):
    """See native/recorder/record/digest.h."""

    before: int
    after: int
    unordered: int
    changes: int
    changed_words: int
    sketch: tuple[float, ...]
    squares: float
    float_bytes: int
    left_out: int


class TracedBuffer(Digest, kw_only=True):
    identity: int = 0  # its address or handle
    size: int
    argument: int  # -1 for a module's variable
    name: str | None
    is_writable: int
    is_contested: int  # work on another stream used it before the launch was known to have finished
    rival: int  # that work's number, if it was a launch


class TracedLaunch(AtSite, kw_only=True):
    number: int
    time: int
    api: int
    device: int
    stream: int
    kernel: int
    code: int
    scalars: int
    grid: Dim3
    block: Dim3
    flags: int
    first_buffer: int
    buffers: int
    symbol: str = ""
    memory: tuple[TracedBuffer, ...] = ()


class LaunchTrace(Struct):
    """One process's launches through one API, in the order in which it made them."""

    recording: Recording
    launches: list[TracedLaunch]


def has_launch_trace(run_folder: Path) -> bool:
    return any((run_folder / "processes").glob(f"*-*/{LAUNCHES}"))


def read_launch_traces(run_folder: Path) -> list[LaunchTrace]:
    """By rank, and then by when each process began. Raises DamagedRecording."""
    traces = []
    for path in (run_folder / "processes").glob(f"*-*/{LAUNCHES}"):
        tables = Recording(path.parent, Api.CUDA)
        launches, buffers = tables.rows(LAUNCHES, TracedLaunch), tables.rows(BUFFERS, TracedBuffer)
        for api in Api:
            recording = Recording(path.parent, api)
            own = sorted((row for row in launches if row.api == api), key=lambda row: row.number)
            for launch in own:
                launch.memory = tuple(buffers[launch.first_buffer - 1 : launch.first_buffer - 1 + launch.buffers])
                if len(launch.memory) < launch.buffers or launch.kernel not in recording.kernels:
                    raise DamagedRecording(f"its table '{LAUNCHES}' refers to rows that are missing")
                launch.symbol = recording.kernels[launch.kernel].name or "a kernel"
            traces += [LaunchTrace(recording, own)] if own else []
    return sorted(traces, key=lambda trace: (trace.recording.identity.rank, trace.recording.identity.started))

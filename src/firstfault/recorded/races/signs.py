"""Tell from a plain run's record whether a race between streams, queues or the host is worth looking for."""

from contextlib import suppress
from pathlib import Path

from firstfault.runfolder.recording import Api, Recording, recordings
from firstfault.runfolder.tables import DamagedRecording

_PINNING_CALLS = ("cuMemHostAlloc", "cuMemAllocHost", "cuMemHostRegister")
_SMALLEST_STAGING_BUFFER = 1024  # bytes; PyTorch pins smaller ones by itself, to read a scalar
_OUT_OF_ORDER = 4  # in an OpenCL launch's flags


def sign_of_overlap(run_folder: Path) -> str | None:
    """Return what the run used that lets work overlap, in words."""
    for recording in (each for api in Api for each in recordings(run_folder, api)):
        with suppress(DamagedRecording):
            if sign := _sign_in(recording):
                return sign
    return None


def _sign_in(recording: Recording) -> str | None:
    launches, is_cuda = recording.launches, recording.api is Api.CUDA
    if len({(launch.device, launch.stream) for launch in launches}) > 1:
        return "several streams" if is_cuda else "several queues"
    if not is_cuda:
        return "an out-of-order queue" if any(launch.flags & _OUT_OF_ORDER for launch in launches) else None
    if any(launch.graph for launch in launches):
        return "CUDA graphs"
    buffers = (*recording.allocations, *recording.freed)
    if any(each.call in _PINNING_CALLS and each.size >= _SMALLEST_STAGING_BUFFER for each in buffers):
        return "pinned memory, for asynchronous copies"
    return None

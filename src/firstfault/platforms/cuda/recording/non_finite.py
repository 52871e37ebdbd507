"""--numerics: launches of CUDA C++ kernels that turned finite inputs into NaN or Inf."""

from collections.abc import Iterator

from firstfault.model.event import Event
from firstfault.platforms.cuda.demangle import parameter_types
from firstfault.platforms.cuda.recording.process import KernelRun, Process
from firstfault.recorded.non_finite import NonFiniteRow, origin_event
from firstfault.runfolder.recording import RecordedLaunch


def non_finite_origins(process: Process) -> Iterator[Event]:
    launches = process.recording.rows("cuda-non-finite-launches", RecordedLaunch)
    for origin, launch in zip(process.recording.rows("cuda-non-finite", NonFiniteRow), launches, strict=False):
        types = parameter_types(process.symbol(launch) or "") or []
        arguments = [
            (f"argument {given.index}", None if "*" in declared else given.value)
            for given, declared in zip(process.arguments(launch), types, strict=False)
        ]
        event = origin_event(origin, process.name(launch), arguments, launch.time)
        process.place(event.fault, KernelRun(launch, launch))
        yield event

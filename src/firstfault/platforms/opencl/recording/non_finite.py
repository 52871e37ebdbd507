"""--numerics: launches that turned finite inputs into NaN or Inf."""

from collections.abc import Iterator

from firstfault.model.event import Event
from firstfault.platforms.opencl.recording.arguments import ArgumentKind
from firstfault.platforms.opencl.recording.process import Process
from firstfault.recorded.non_finite import NonFiniteRow, origin_event


def non_finite_origins(process: Process) -> Iterator[Event]:
    for origin in process.recording.rows("opencl-non-finite", NonFiniteRow):
        if launch := process.launch(origin.launch):
            arguments = [
                (given.name, given.described().value if given.kind is ArgumentKind.VALUE else None)
                for given in process.arguments(launch)
            ]
            event = origin_event(origin, process.name(launch.kernel), arguments, launch.time)
            event.fault = process.place(event.fault, launch)
            yield event

"""--races on OpenCL: what each kernel's declaration says of its buffers."""

from functools import cache

from firstfault.model.event import Findings
from firstfault.model.fault import RaceKind
from firstfault.platforms.opencl.recording.arguments import Parameter
from firstfault.platforms.opencl.recording.process import Process
from firstfault.recorded.races.findings import Vocabulary, find_races
from firstfault.recorded.races.kernels import Reach, Use

_WORDS = Vocabulary(
    stream="queue",
    fixes={
        RaceKind.STREAMS: "Put the event of {first} in the wait list of {second} (in pyopencl, wait_for=[event]), or "
        "call clFinish between them.",
        RaceKind.HOST: "Wait for the event of {first} before the host uses that memory, or make that call blocking.",
    },
)


class _Kernels:
    def __init__(self, process: Process) -> None:
        self._process, self.name = process, process.name
        self.use = cache(self._use)

    def _parameter(self, kernel: int, argument: int) -> Parameter:
        parameters = self._process.signature(kernel)[1]
        return parameters[argument] if argument < len(parameters) else Parameter()

    def argument_name(self, kernel: int, argument: int) -> str | None:
        return self._parameter(kernel, argument).name or None

    def _use(self, kernel: int, argument: int) -> Use:
        return Use(Reach.SOME, False if self._parameter(kernel, argument).qualifier else None)


def race_findings(process: Process) -> Findings:
    return find_races(process.recording, _Kernels(process), _WORDS)

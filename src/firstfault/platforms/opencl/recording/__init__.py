"""Interpret what native/recorder/opencl wrote.

process, arguments, codes   one process's tables, a launch's arguments, and OpenCL's error codes
stops                       crashes, late errors and hangs
overruns                    broken guards, touched guard pages and released buffers
refusals                    launches that were refused, or that asked for more than the device has
builds, calls               failed builds, and other failing calls
non_finite                  where NaN and Inf began
"""

from msgspec import Struct

from firstfault.model.event import Findings
from firstfault.model.fault import Note
from firstfault.model.wording import counted
from firstfault.platforms.opencl.recording.builds import failed_builds
from firstfault.platforms.opencl.recording.calls import failed_calls
from firstfault.platforms.opencl.recording.non_finite import non_finite_origins
from firstfault.platforms.opencl.recording.overruns import overruns, released_buffers
from firstfault.platforms.opencl.recording.process import Process
from firstfault.platforms.opencl.recording.refusals import excessive_launches, refused_launches
from firstfault.platforms.opencl.recording.stops import stopped_launches
from firstfault.runfolder.folder import SavedRun
from firstfault.runfolder.recording import Api, Recording, read_each

_UNGUARDED = "overruns that stay inside mapped memory, races"
_WITH_PAGES = "stray reads just outside a buffer, overruns of local and private arrays, races"
_WITH_ZONES = "stray reads, writes more than 4 KiB outside a buffer, overruns of local and private arrays, races"


class _Guarded(Struct):
    paged_launches: int
    zoned_launches: int


def read_run(run: SavedRun) -> Findings:
    launches, guarded = 0, _Guarded(0, 0)

    def read_process(recording: Recording) -> Findings:
        nonlocal launches
        process = Process(recording, run)
        if not process.devices and not recording.failures:
            return Findings()
        events = [*excessive_launches(process), *released_buffers(process), *overruns(process)]
        events += [*stopped_launches(process), *refused_launches(process), *failed_builds(process)]
        events += non_finite_origins(process)
        events += failed_calls(process, events)
        for event in events:
            recording.stamp(event.fault)
        launches += process.launch_count
        for row in recording.rows("opencl-guarded", _Guarded):
            guarded.paged_launches += row.paged_launches
            guarded.zoned_launches += row.zoned_launches
        return Findings(events=events)

    findings = read_each(run.path, Api.OPENCL, read_process)
    if launches:
        findings.checked.append(_checked(launches, guarded.paged_launches + guarded.zoned_launches))
        blind = _WITH_ZONES if guarded.zoned_launches else _WITH_PAGES if guarded.paged_launches else _UNGUARDED
        findings.not_checked.insert(0, blind)
        if run.settings.guard and not run.settings.guard_only and blind == _UNGUARDED:
            findings.warnings.append(Note("no OpenCL launch had a buffer that could be guarded"))
    return findings


def _checked(launches: int, guarded: int) -> str:
    text = counted(launches, "OpenCL launch", "OpenCL launches")
    return f"{text} with guards" if guarded == launches else f"{text} ({guarded:,} with guards)" if guarded else text

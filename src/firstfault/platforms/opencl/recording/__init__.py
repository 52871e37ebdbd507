"""Interpret what native/recorder/opencl wrote."""

from msgspec import Struct

from firstfault.model.coverage import Unseen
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
from firstfault.runfolder.recording import Api, recordings


class _Guarded(Struct):
    paged_launches: int
    zoned_launches: int


def read_run(run: SavedRun) -> Findings:
    findings, launches, paged, zoned = Findings(), 0, 0, 0
    for recording in recordings(run.path, Api.OPENCL):
        with recording.noting_gaps(findings):
            if recording.is_used("opencl-devices"):
                process = Process(recording, run)
                events = [*excessive_launches(process), *released_buffers(process), *overruns(process)]
                events += [*stopped_launches(process), *refused_launches(process), *failed_builds(process)]
                events += non_finite_origins(process)
                events += failed_calls(process, events)
                recording.stamp(events)
                findings.events += events
                if run.settings.races:
                    findings.extend(_races_of(process))
                launches += process.launch_count
                for row in recording.rows("opencl-guarded", _Guarded):
                    paged, zoned = paged + row.paged_launches, zoned + row.zoned_launches
    if launches:
        findings.checked.append(_checked(launches, paged + zoned))
        blind = Unseen.GUARD_ZONES if zoned else Unseen.GUARD_PAGES if paged else Unseen.UNGUARDED
        findings.not_checked.insert(0, blind.given(races=run.settings.races))
        if run.settings.guard and not run.settings.guard_only and blind == Unseen.UNGUARDED:
            findings.warnings.append(Note("no OpenCL launch had a buffer that could be guarded"))
    return findings


def _races_of(process: Process) -> Findings:
    from firstfault.platforms.opencl.recording.races import race_findings

    findings = race_findings(process)
    process.recording.stamp(findings.events)
    return findings


def _checked(launches: int, guarded: int) -> str:
    text = counted(launches, "OpenCL launch", "OpenCL launches")
    return f"{text} with guards" if guarded == launches else f"{text} ({guarded:,} with guards)" if guarded else text

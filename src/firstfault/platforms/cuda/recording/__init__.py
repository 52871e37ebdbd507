"""Interpret what native/recorder/cuda wrote."""

from firstfault.model.coverage import Unseen
from firstfault.model.event import Findings
from firstfault.model.wording import counted
from firstfault.platforms.cuda import artifacts
from firstfault.platforms.cuda.arming import DUMPS
from firstfault.platforms.cuda.recording.calls import failed_calls
from firstfault.platforms.cuda.recording.kernel_faults import kernel_fault
from firstfault.platforms.cuda.recording.non_finite import non_finite_origins
from firstfault.platforms.cuda.recording.process import Process
from firstfault.platforms.cuda.recording.refusals import refused_launches
from firstfault.runfolder.folder import SavedRun
from firstfault.runfolder.recording import Api, recordings


def read_run(run: SavedRun) -> Findings:
    dumps = set((run.path / DUMPS).glob("*.core"))
    findings, launches = Findings(), 0
    for recording in recordings(run.path, Api.CUDA):
        with recording.noting_gaps(findings):
            if recording.is_used("cuda-devices"):
                process = Process(recording, run)
                findings.extend(_findings_of(process))
                dumps.discard(process.dump)
                launches += process.launch_count
    if dumps:  # of processes that the recorder missed
        findings.extend(artifacts.read(sorted(dumps)))
    if launches:
        findings.checked.append(
            counted(launches, "CUDA launch", "CUDA launches") + (" with guards" if run.settings.guard else "")
        )
        blind = Unseen.CUDA_GUARDS if run.settings.guard else Unseen.UNGUARDED
        findings.not_checked.insert(0, blind.given(races=run.settings.races))
    return findings


def _findings_of(process: Process) -> Findings:
    findings = kernel_fault(process)
    findings.events += [*refused_launches(process), *failed_calls(process, findings.events)]
    findings.events += non_finite_origins(process)
    if process.run.settings.guard:
        from firstfault.platforms.cuda.recording.guards.overruns import guard_findings

        findings.extend(guard_findings(process))
    if process.run.settings.races:
        from firstfault.platforms.cuda.recording.races import race_findings

        findings.extend(race_findings(process))
    process.recording.stamp(findings.events)
    return findings

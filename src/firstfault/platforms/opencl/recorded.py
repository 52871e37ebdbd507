"""What a run folder says about OpenCL."""

from firstfault.model.event import Findings
from firstfault.runfolder.folder import SavedRun


def read(run: SavedRun) -> Findings:
    if not any((run.path / "processes").glob("*-*")):
        return Findings()
    from firstfault.platforms.opencl.recording import read_run

    return read_run(run)

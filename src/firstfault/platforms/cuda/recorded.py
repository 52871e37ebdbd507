"""What a run folder says about CUDA."""

from firstfault.model.event import Findings
from firstfault.runfolder.folder import SavedRun


def read(run: SavedRun) -> Findings:
    if not any((run.path / "processes").glob("*-*")) and not any((run.path / "dumps").glob("*.core")):
        return Findings()
    from firstfault.platforms.cuda.recording import read_run

    return read_run(run)

"""Take a snapshot of processes that `run` did not start, and save it as a run folder."""

import shutil
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from firstfault.model.errors import InputError
from firstfault.model.verdict import Verdict
from firstfault.recorded.hangs.culprit import find_culprit, native_candidates
from firstfault.recorded.hangs.graph import Graph
from firstfault.recorded.hangs.job import read_job
from firstfault.runfolder.collectives import TABLES
from firstfault.runfolder.folder import SavedRun, create_run, remove_run
from firstfault.runfolder.launcher import Member
from firstfault.runfolder.settings import Settings
from firstfault.runfolder.snapshot import SNAPSHOT, Snapshot, save_snapshot
from firstfault.stacks.proc import variables_of, with_descendants
from firstfault.stacks.take import add_native_frames, take_snapshot
from firstfault.watch.environment import unwatched_environment
from firstfault.watch.mirror import Mirror
from firstfault.workflows.analysis.attached import judge_attached


def attach_to(pids: Sequence[int], out: Path | None, *, native: bool) -> Verdict:
    run = create_run([f"attach {' '.join(map(str, pids))}"], Settings(), None, Member() if out else None)
    local = run.path
    try:
        mirror = Mirror(run, out) if out else None
        run.attached = True
        with suppress(OSError):
            run.cwd = str(Path(f"/proc/{pids[0]}/cwd").readlink())
        snapshot = _snapshot(run, pids)
        culprit = find_culprit(Graph(read_job([run], [], snapshot), assume_waiting=False))
        if native:
            add_native_frames(snapshot, [process.pid for process in snapshot.processes], unwatched_environment())
        elif culprit and culprit.is_stuck:  # which also shows that it still is
            add_native_frames(snapshot, native_candidates(culprit), unwatched_environment())
        run.ended = time.time()
        if mirror:
            save_snapshot(snapshot, run.path / SNAPSHOT)
            mirror.finish()
        verdict = judge_attached([run], snapshot)
        verdict.run_folder = str(run.path) if mirror else None
        return verdict
    except OSError as error:
        raise InputError(f"cannot save the snapshot: {error.strerror}") from error
    finally:
        if not out or run.ended is None:
            remove_run(local)


def _snapshot(run: SavedRun, pids: Sequence[int]) -> Snapshot:
    watched = {pid: Path(name) for pid in with_descendants(pids) if (name := variables_of(pid).get("FIRSTFAULT_RUN"))}
    names = next((folder / "tree.threads" for folder in watched.values()), None)
    snapshot = take_snapshot(pids, unwatched_environment(), thread_names=names)
    if snapshot is None:
        raise InputError("the snapshot could not be taken", fix="check that the temporary folder has room")
    if not snapshot.processes:
        raise InputError(f"process {pids[0]} has ended, or is the one that is asking")
    for pid, folder in watched.items():  # a job under `run` has recorded its collectives
        for table in (
            path for each in (*TABLES, "text", "process") for path in folder.glob(f"processes/{pid}-*/{each}")
        ):
            with suppress(OSError):
                (copy := run.path / table.relative_to(folder)).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                shutil.copyfile(table, copy)
    return snapshot

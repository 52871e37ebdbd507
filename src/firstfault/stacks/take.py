"""Take a snapshot in a helper process, so that a crash or a hang in pystack costs only the snapshot."""

import json
import subprocess
import sys
from collections.abc import Collection, Mapping
from pathlib import Path

from firstfault.runfolder.snapshot import DamagedSnapshot, Snapshot, decode_snapshot

_MOST_SECONDS = 120


def take_snapshot(
    roots: Collection[int],
    environment: Mapping[str, str],
    *,
    thread_names: Path | None = None,
    timeout: float = _MOST_SECONDS,
) -> Snapshot | None:
    """Read these processes and their descendants, without pausing any."""
    request = {"roots": list(roots), "native": False, "names": thread_names and str(thread_names)}
    return _ask_helper(request, environment, timeout)


def add_native_frames(snapshot: Snapshot, pids: Collection[int], environment: Mapping[str, str]) -> None:
    """Read these processes again, pausing each for a moment."""
    again = _ask_helper({"roots": list(pids), "native": True, "names": None}, environment, _MOST_SECONDS)
    fresh = {process.pid: process for process in again.processes if not process.error} if again else {}
    for at, process in enumerate(snapshot.processes):
        if new := fresh.get(process.pid):
            earlier = {thread.id: thread for thread in process.threads}
            for thread in new.threads:
                if before := earlier.get(thread.id):
                    thread.python_name = before.python_name
                    thread.left_its_line = before.left_its_line or before.frames != thread.frames
            new.rank, snapshot.processes[at] = process.rank, new


def keep_native_frames(earlier: Snapshot, later: Snapshot) -> None:
    """Carry them over for the threads that have not moved on, so that no process is paused twice."""
    known = {(process.pid, thread.id): thread for process in earlier.processes for thread in process.threads}
    for process in later.processes:
        for thread in process.threads:
            before = known.get((process.pid, thread.id))
            if (
                before
                and (before.frames or before.call)
                and (before.frames, before.call) == (thread.frames, thread.call)
            ):
                thread.native = before.native


def _ask_helper(request: Mapping[str, object], environment: Mapping[str, str], timeout: float) -> Snapshot | None:
    # With our own import path, and not the working folder, whose files could shadow a module.
    start = f"import sys; sys.path[:] = {sys.path!r}; from firstfault.stacks.reader import main; main()"
    try:
        helper = subprocess.run(
            [sys.executable, "-I", "-S", "-c", start, json.dumps(request)],
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=timeout,
            start_new_session=True,  # a Ctrl-C must not catch it with a process paused
            check=False,
        )
        return decode_snapshot(helper.stdout)
    except (OSError, subprocess.TimeoutExpired, DamagedSnapshot):
        return None

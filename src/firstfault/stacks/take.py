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
    native: Collection[int] = (),
    thread_names: Path | None = None,
    timeout: float = _MOST_SECONDS,
) -> Snapshot | None:
    """Read these processes and their descendants. Only those in `native` are paused, for their native frames."""
    request = {"roots": list(roots), "native": list(native), "names": thread_names and str(thread_names)}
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

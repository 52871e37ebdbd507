"""Take a snapshot in a helper process, so that a crash or a hang in pystack costs only the snapshot."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Collection, Mapping
from pathlib import Path

from firstfault.runfolder.snapshot import DamagedSnapshot, Snapshot, load_snapshot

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
    with tempfile.TemporaryDirectory(prefix="firstfault-") as folder:
        path = Path(folder, "snapshot.json")
        request = {"roots": list(roots), "native": list(native), "names": thread_names and str(thread_names)}
        # With our own import path, and not the working folder, whose files could shadow a module.
        start = f"import sys; sys.path[:] = {sys.path!r}; from firstfault.stacks.reader import main; main()"
        quiet = subprocess.DEVNULL
        try:
            subprocess.run(
                [sys.executable, "-I", "-S", "-c", start, json.dumps(request), path],
                env=environment,
                stdin=quiet,
                stdout=quiet,
                stderr=quiet,
                timeout=timeout,
                start_new_session=True,  # a Ctrl-C must not catch it with a process paused
                check=False,
            )
            return load_snapshot(path)
        except (OSError, subprocess.TimeoutExpired, DamagedSnapshot):
            return None

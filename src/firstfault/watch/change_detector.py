"""Detect cheaply when a run folder has changed in a way that may mean a new fault."""

import os
from collections.abc import Hashable, Iterator
from contextlib import suppress
from pathlib import Path

from firstfault.runfolder.folder import MANIFEST
from firstfault.runfolder.launch_trace import BUFFERS, LAUNCHES
from firstfault.runfolder.tables import rows_added

_ALWAYS_CHANGING = (
    *(MANIFEST, ".copying", "output.", "kernel.", "snapshot."),
    *("tree.starts", "tree.unhooked", "tree.overwrites", "tree.threads"),
)
_ROUTINE_TABLES = (
    *("process", "text", "kernels", "launches", "progress", "allocations", "freed", "autograd-nodes"),
    *("groups", "collectives", "channels", "collective-sites", LAUNCHES, BUFFERS),
)


class ChangeDetector:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._read: set[Hashable] = set()
        self._seen: set[Hashable] = set()

    def has_changed(self) -> bool:
        """Return whether the folder has changed since this last returned True."""
        before, self._read = self._read, set(_signs(self._folder))
        return before != self._read

    def has_settled(self) -> bool:
        """As `has_changed`, but it waits for one call while something changes: a dump takes seconds to write."""
        signs = set(_signs(self._folder))
        settled, self._seen = signs & self._seen, signs
        if settled <= self._read:
            return False
        self._read = settled
        return True


def is_alive(pid: int) -> bool:
    return Path(f"/proc/{pid}").exists()


def _signs(folder: Path) -> Iterator[Hashable]:
    processes = folder / "processes"
    for parent, subfolders, names in os.walk(folder):
        if Path(parent) == processes:
            pids = (name.partition("-")[0] for name in subfolders)
            yield from (("ended", pid) for pid in pids if pid.isdecimal() and not is_alive(int(pid)))
        in_process = Path(parent).parent == processes
        for name in names:
            path = Path(parent, name)
            with suppress(OSError):
                if in_process and name not in _ROUTINE_TABLES:
                    yield path, rows_added(path)
                elif not in_process and not name.startswith(_ALWAYS_CHANGING):
                    yield path, path.stat().st_size

"""Ends every process of a run, those that have left their parents too."""

import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import psutil

GRACE_SECONDS = 10  # between SIGTERM and SIGKILL
_POLL_SECONDS = 0.02


def end_tree(root: int, folder: Path) -> None:
    """Ask with SIGTERM, and kill whatever is left after the grace period."""
    members = _members(root, folder)
    try:
        terminate(members)
    finally:
        kill_tree(root, folder)
        for process in members:  # one that has lost its parent and its environment is known only from before
            with suppress(psutil.Error):
                process.kill()


def terminate(processes: Collection[psutil.Process]) -> None:
    """Send SIGTERM, and wait until all have ended or the grace period has. None is reaped."""
    # Parents first, or one may see its child die and exit before it has been asked.
    for process in sorted(processes, key=lambda each: (each.create_time(), each.pid)):
        with suppress(psutil.Error):
            process.terminate()
            process.resume()
    deadline = time.monotonic() + GRACE_SECONDS
    while any(map(_is_alive, processes)) and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def kill_tree(root: int, folder: Path) -> None:
    # Each is stopped first, so that none starts another, or orphans one, while we look.
    stopped: set[psutil.Process] = set()
    while found := _members(root, folder) - stopped:
        for process in found:
            with suppress(psutil.Error):
                process.suspend()
        stopped |= found
    for process in stopped:
        with suppress(psutil.Error):
            process.kill()


def _members(root: int, folder: Path) -> set[psutil.Process]:
    members = set()
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process not in members and (process.pid == root or _belongs(process, folder)):
                members |= {process, *process.children(recursive=True)}
    return members


def _belongs(process: psutil.Process, folder: Path) -> bool:
    return process.environ().get("FIRSTFAULT_RUN") == str(folder)

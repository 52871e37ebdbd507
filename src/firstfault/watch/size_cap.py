"""Keep a run folder under its size cap, by deleting the files of ended processes."""

import os
import shutil
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from firstfault.runfolder.folder import SavedRun
from firstfault.runfolder.process_tree import Tree
from firstfault.watch.change_detector import is_alive

MOST_BYTES = 2 << 30
_MOST_PROCESSES = 2000
# Named one by one, since the program may keep its own files in --out, such as checkpoints/100.pt.
_PER_PROCESS = ("processes/*-*", "dumps/[0-9]*.*", "numerics/[0-9]*.*")
_SIGNS_OF_TROUBLE = ("failures", "refusals")
_TROUBLED_ALWAYS_KEPT = 2


def size_on_disk(path: Path) -> int:
    size = 0
    for entry in (path, *(Path(parent, name) for parent, _, names in os.walk(path) for name in names)):
        with suppress(OSError):
            size += entry.lstat().st_blocks * 512
    return size


def trim(run: SavedRun) -> None:
    """Remove what ended processes left: the healthy ones first, then the latest of the others."""
    belongings: dict[int, list[Path]] = defaultdict(list)
    for path in (path for pattern in _PER_PROCESS for path in run.path.glob(pattern)):
        if (owner := path.name.replace("-", ".").partition(".")[0]).isdecimal():
            belongings[int(owner)].append(path)
    if not belongings:
        return
    excess = size_on_disk(run.path) - MOST_BYTES
    if excess <= 0 and len(belongings) <= _MOST_PROCESSES:
        return
    ended = sorted((pid for pid in belongings if not is_alive(pid)), key=lambda pid: _last_change(belongings[pid]))
    crashed = {death.pid for death in Tree(run.path).deaths}
    troubled = {pid for pid in ended if pid in crashed or _shows_trouble(belongings[pid])}
    healthy = [pid for pid in ended if pid not in troubled]
    for pid in healthy + [pid for pid in ended if pid in troubled][_TROUBLED_ALWAYS_KEPT:][::-1]:
        if excess <= 0 and len(belongings) <= _MOST_PROCESSES:
            break
        for path in belongings.pop(pid):
            excess -= size_on_disk(path)
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        run.processes_left_out += 1


def _last_change(paths: list[Path]) -> float:
    return max(path.lstat().st_mtime for path in paths)


def _shows_trouble(paths: list[Path]) -> bool:
    """A dump, or a call that failed."""
    return any(not path.is_dir() or any((path / name).exists() for name in _SIGNS_OF_TROUBLE) for path in paths)

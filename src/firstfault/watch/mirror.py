"""Copy a run from local disk to its own folder on the job's shared file system."""

import itertools
import os
import re
import time
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from shutil import copyfile

from firstfault.model.errors import InputError
from firstfault.runfolder.folder import DISK_FULL, MANIFEST, Clock, SavedRun, remove_run
from firstfault.storage.inventory import INVENTORY
from firstfault.storage.private import make_private_folder

_MAPPED = "processes"  # the recorder writes these through memory, which leaves their times unchanged
_TIMESTAMP_TICK = 0.01
_CLOCK_READINGS = 3


class Mirror:
    """Never raises once it is made: `failure` says why the last copy was incomplete."""

    def __init__(self, run: SavedRun, job_folder: Path) -> None:
        self.failure: str | None = None
        self._run = run
        self._copied: dict[Path, tuple[int, int, int]] = {}
        self.path = _claim(job_folder.absolute(), run)
        run.job_folder, run.recorded_in = str(self.path.parent), str(run.path)
        self.save_manifest()

    def save_manifest(self) -> None:
        try:
            self._run.clock = _read_clock(self.path)
            self._run.save()
            self._copy(Path(MANIFEST))
        except OSError as error:
            self.failure = error.strerror

    def save_all(self) -> None:
        self.failure = None
        present = list(_files(self._run.path))
        for name in present:
            try:
                self._copy(name)
            except FileNotFoundError as error:
                if (self._run.path / name).exists():
                    self.failure = error.strerror
            except OSError as error:
                self.failure = error.strerror
        for name in self._copied.keys() - {*present, Path(MANIFEST)}:
            del self._copied[name]
            with suppress(OSError):
                (self.path / name).unlink()
                (self.path / name).parent.rmdir()
        # Last, so that a folder never says that its run has ended before it holds the evidence.
        if self.failure is None:
            self.save_manifest()

    def finish(self) -> None:
        """From here on the run is the copy, unless that is incomplete."""
        self.save_all()
        if self.failure is None:
            remove_run(self._run.path)
            self._run.path = self.path
        else:
            self._run.gaps.append(f"the run could not be saved in {self.path}: {self.failure}")
            self._run.save()

    def _copy(self, name: Path) -> None:
        source, target = self._run.path / name, self.path / name
        status = source.stat()
        checksum = zlib.crc32(source.read_bytes()) if name.parts[0] in (_MAPPED, MANIFEST) else 0
        state = (status.st_size, status.st_mtime_ns, checksum)
        if self._copied.get(name) != state:
            target.parent.mkdir(parents=True, exist_ok=True)
            draft = self.path / ".copying"
            copyfile(source, draft)
            draft.replace(target)
            self._copied[name] = state


def _files(folder: Path) -> Iterator[Path]:
    """Plain files only: a driver leaves pipes here."""
    for parent, _, names in os.walk(folder):
        paths = (Path(parent, name) for name in names if not name.startswith((MANIFEST, INVENTORY)))
        yield from (path.relative_to(folder) for path in paths if path.is_file())


def _claim(job_folder: Path, run: SavedRun) -> Path:
    """Make HOST.taskN.ATTEMPT. Where the launcher names no attempt, it is this task's next number."""
    assert run.member
    stem = run.host if run.member.task is None else f"{run.host}.task{run.member.task}"
    attempt = run.member.attempt
    for count in itertools.count(1):
        ending = f"attempt{count}" if attempt is None else attempt if count == 1 else f"{attempt}-{count}"
        path = job_folder / re.sub(r"[^\w.-]", "_", f"{stem}.{ending}")
        try:
            if not job_folder.is_dir():  # one that exists may hold other things, and keeps its permissions
                make_private_folder(job_folder)
            with suppress(FileExistsError):
                make_private_folder(path, exist_ok=False)
                break
        except OSError as error:
            if error.errno in DISK_FULL:
                break
            raise InputError(
                f"cannot make a run folder in {job_folder}: {error.strerror}",
                fix="give --out a folder that every host can write to",
            ) from error
    return path


def _read_clock(folder: Path) -> Clock:
    """A file server stamps files by its own clock, which is then one that all hosts can compare theirs with."""
    readings = []
    for _ in range(_CLOCK_READINGS):
        before = time.time()
        os.utime(folder)
        stamp = folder.stat().st_mtime
        after = time.time()
        tick = 1.0 if stamp.is_integer() else _TIMESTAMP_TICK
        readings.append(Clock(ahead=(before + after - tick) / 2 - stamp, error=(after - before) / 2 + tick))
    return min(readings, key=lambda reading: reading.error)

"""Let the program write straight to a file that its output was redirected to, and read that back.

It then gets the file's own errors (a full disk, a quota, a size limit), and can seek, truncate and sync as it likes.
"""

import fcntl
import os
import stat
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from firstfault.runfolder.transcript import Transcript
from firstfault.watch.threads import in_background

_LOOK_SECONDS = 0.02
_THOROUGH_SECONDS = 1.0
_READ_BYTES = 1 << 18
_MOST_BEHIND, _KEPT_WHEN_BEHIND = 256 << 20, 16 << 20

_followed: list["OutputFile"] = []
_reading = threading.Lock()


class OutputFile:
    """The regular file behind one of our descriptors. Raises OSError if it cannot be read."""

    def __init__(self, descriptor: int, transcript: Transcript) -> None:
        self.descriptor = descriptor
        self.ends_mid_line = False
        self.bytes_skipped = 0
        self._transcript = transcript
        self._file = os.open(f"/proc/self/fd/{descriptor}", os.O_RDONLY)
        self._offset = os.lseek(descriptor, 0, os.SEEK_CUR)
        appends = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_APPEND
        self._position = os.fstat(descriptor).st_size if appends else self._offset
        # What lies past a descriptor that does not append is old, until it is overwritten.
        self._old_size = 0 if appends else os.fstat(descriptor).st_size

    def has_moved(self) -> bool:
        """Asks nothing of a file server, unlike a read."""
        return self._offset != os.lseek(self.descriptor, 0, os.SEEK_CUR)

    def catch_up(self) -> None:
        with suppress(OSError):
            end = self._end()
            if end < self._position:  # it was truncated, as by logrotate
                self._position = 0
            if end - self._position > _MOST_BEHIND:
                self.bytes_skipped += end - _KEPT_WHEN_BEHIND - self._position
                self._position = end - _KEPT_WHEN_BEHIND
            while data := os.pread(self._file, min(_READ_BYTES, end - self._position), self._position):
                self._position += len(data)
                self.ends_mid_line = not data.endswith(b"\n")
                self._transcript.add(self._file, data)

    def skip(self) -> None:
        with suppress(OSError):
            self._position = self._end()

    def is_on_a_full_disk(self) -> bool:
        with suppress(OSError):
            disk = os.fstatvfs(self._file)
            return disk.f_blocks > 0 and not (disk.f_bavail if os.geteuid() else disk.f_bfree)
        return False

    def close(self) -> None:
        os.close(self._file)

    def _end(self) -> int:
        self._offset = os.lseek(self.descriptor, 0, os.SEEK_CUR)
        size = os.fstat(self._file).st_size
        return min(size, self._offset) if size == self._old_size else size


class Follower:
    """Reads the files as they grow, in one thread, so that standard output comes before an error written after it."""

    def __init__(self, files: list[OutputFile]) -> None:
        self._files = files
        self._ended = threading.Event()
        self._thread = in_background(self._follow) if files else None
        _followed.extend(files)

    def finish(self) -> None:
        self._ended.set()
        if self._thread:
            self._thread.join()
        with _reading:
            for file in self._files:
                file.catch_up()
                _followed.remove(file)

    def _follow(self) -> None:
        last_read = time.monotonic()
        while not self._ended.wait(_LOOK_SECONDS):
            # A write through /dev/stdout does not move our descriptor.
            if any(file.has_moved() for file in self._files) or time.monotonic() - last_read > _THOROUGH_SECONDS:
                last_read = time.monotonic()
                with _reading:
                    for file in self._files:
                        file.catch_up()


@contextmanager
def own_words() -> Iterator[None]:
    """Keep what we write to standard error meanwhile out of the transcript. Be quick: the program's is skipped too."""
    with _reading:
        files = [file for file in _followed if os.path.sameopenfile(file.descriptor, 2)]
        for file in files:
            file.catch_up()
        yield
        for file in files:
            file.skip()


def is_regular_file(descriptor: int) -> bool:
    return stat.S_ISREG(os.fstat(descriptor).st_mode)


def other_writers(descriptor: int) -> list[int]:
    """The processes whose output goes to the same file, apart from those that are waiting for us."""
    # ruff: noqa: PTH115, PTH208  (pathlib would triple the time on a host with thousands of processes)
    name, ours, writers = os.readlink(f"/proc/self/fd/{descriptor}"), set(_ancestors()), []
    for pid in (int(entry) for entry in os.listdir("/proc") if entry.isdecimal()):
        with suppress(OSError):
            if pid not in ours and any(os.readlink(f"/proc/{pid}/fd/{number}") == name for number in (1, 2)):
                writers.append(pid)
    return writers


def _ancestors() -> Iterator[int]:
    pid = os.getpid()
    with suppress(OSError):
        while pid:
            yield pid
            with open(f"/proc/{pid}/stat", "rb") as status:  # noqa: PTH123
                pid = int(status.read().rpartition(b")")[2].split()[1])

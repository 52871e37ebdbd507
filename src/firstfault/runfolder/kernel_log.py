"""Save and read the kernel log (/dev/kmsg) lines that appeared while the program ran."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from firstfault.runfolder.folder import SavedRun
from firstfault.runfolder.transcript import write_timed_lines

KERNEL_LOG = "kernel.log"
KERNEL_LOGS = ("kernel.older.log", KERNEL_LOG)
_FIRST_PID_NAMESPACE = "pid:[4026531836]"  # a constant of the kernel's
_LONGEST_RECORD = 8192
_MOST_RECORDS = 20_000


class KernelLog:
    """Marks the end of the kernel's log now, to save later what has been added."""

    def __init__(self, run: SavedRun, device: str = "/dev/kmsg") -> None:
        self._run = run
        self._lines = 0
        self._device: int | None = None
        try:
            self._device = os.open(device, os.O_RDONLY | os.O_NONBLOCK)
            os.lseek(self._device, 0, os.SEEK_END)
            run.kernel_pids = str(Path("/proc/self/ns/pid").readlink()) == _FIRST_PID_NAMESPACE
        except OSError:
            run.not_checked.append("the kernel log, which this user may not read")

    def save(self) -> None:
        if self._device is not None:
            with suppress(OSError):
                if lines := list(read_lines(self._device)):
                    self._append(lines)

    def _append(self, lines: list[tuple[float, bytes]]) -> None:
        log = self._run.path / KERNEL_LOG
        if self._lines > _MOST_RECORDS:  # a job that fails does so at its end, so the newest lines matter most
            for path in (log, log.with_suffix(".times")):
                path.replace(path.with_stem("kernel.older"))
            self._lines = 0
        write_timed_lines(log, lines, self._lines)
        self._lines += len(lines)

    def close(self) -> None:
        self.save()
        if self._device is not None:
            os.close(self._device)


def read_lines(device: int) -> Iterator[tuple[float, bytes]]:
    """In dmesg's form. Each read gives one record: `priority,sequence,microseconds,flags;text`."""
    booted = time.time() - time.monotonic()
    for _ in range(_MOST_RECORDS):
        try:
            record = os.read(device, _LONGEST_RECORD)
        except BrokenPipeError:  # older records were overwritten
            continue
        except OSError:
            return
        if not record:
            return
        header, _, text = record.partition(b"\n")[0].partition(b";")
        with suppress(IndexError, ValueError):
            seconds = int(header.split(b",")[2]) / 1e6
            yield booted + seconds, b"[%12.6f] %s" % (seconds, text)

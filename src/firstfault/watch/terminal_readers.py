"""Tell whether a process that we started is waiting for input from a given terminal."""

import os
import re
import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from select import POLLIN

_MOST_DESCRIPTORS = 1024

_Decoder = Callable[[Path, int, int], list[int]]  # a thread's folder and its call's first two arguments, to descriptors


def is_being_read(terminal: str) -> bool | None:
    """None if the system does not show what processes are waiting for."""
    decoders = _DECODERS.get(os.uname().machine)
    shown = False
    for thread in _threads_below(os.getpid()) if decoders else ():
        with suppress(OSError, ValueError):  # it has ended, or is running
            call = (thread / "syscall").read_text().split()
            shown = True
            number, first, second = (int(word, 0) for word in call[:3])
            waited_for = decoders[number](thread, first, second) if decoders and number in decoders else []
            if any(str((thread / f"fd/{descriptor}").readlink()) == terminal for descriptor in waited_for):
                return True
    return False if shown else None


def _threads_below(pid: int) -> Iterator[Path]:
    import psutil

    for child in psutil.Process(pid).children(recursive=True):
        with suppress(OSError):
            yield from Path(f"/proc/{child.pid}/task").iterdir()


def _memory(thread: Path, address: int, size: int) -> bytes:
    with (thread / "mem").open("rb", buffering=0) as memory:
        return os.pread(memory.fileno(), size, address) if address else b""


def _read(_thread: Path, descriptor: int, _buffer: int) -> list[int]:
    return [descriptor]


def _poll(thread: Path, entries: int, count: int) -> list[int]:
    listed = struct.iter_unpack("ihh", _memory(thread, entries, 8 * min(count, _MOST_DESCRIPTORS)))
    return [descriptor for descriptor, events, _ in listed if descriptor >= 0 and events & POLLIN]


def _select(thread: Path, count: int, readable: int) -> list[int]:
    count = min(count, _MOST_DESCRIPTORS)
    bits = int.from_bytes(_memory(thread, readable, (count + 7) // 8), "little")
    return [descriptor for descriptor in range(count) if bits >> descriptor & 1]


def _epoll(thread: Path, descriptor: int, _events: int) -> list[int]:
    listed = re.findall(r"tfd:\s*(\d+) events:\s*(\w+)", (thread / f"fdinfo/{descriptor}").read_text())
    return [int(watched) for watched, events in listed if int(events, 16) & POLLIN]


# By system call number.
_DECODERS: dict[str, dict[int, _Decoder]] = {
    "x86_64": {0: _read, 19: _read, 7: _poll, 271: _poll, 23: _select, 270: _select, 232: _epoll, 281: _epoll},
    "aarch64": {63: _read, 65: _read, 73: _poll, 72: _select, 22: _epoll},
}

"""Read from /proc what each thread of a process is blocked in. Nothing here pauses or signals a process."""

import os
import re
import struct
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from firstfault.runfolder.snapshot import OpenFile, Process, Thread

_NAMES = (  # noqa: SIM905
    "read readv pread write writev open poll ppoll select pselect epoll_wait epoll_pwait futex sleep clock_sleep wait4 "
    "waitid accept accept4 connect recvfrom recvmsg sendto sendmsg flock fcntl pause sigsuspend sigtimedwait"
).split()
_NUMBERS = {
    "x86_64": "0 19 17 1 20 257 7 271 23 270 232 281 202 35 230 61 247 43 288 42 45 47 44 46 73 72 34 130 128",
    "aarch64": "63 65 67 64 66 56 - 73 - 72 - 22 98 101 115 260 95 202 242 203 207 212 206 211 32 25 - 133 137",
}
_CALLS = dict(zip(_NUMBERS.get(os.uname().machine, "").split(), _NAMES, strict=False))
_ON_A_FILE = {"read", "readv", "pread", "write", "writev", "flock", "fcntl", "accept", "accept4", "connect"}
_ON_A_FILE |= {"recvfrom", "recvmsg", "sendto", "sendmsg"}
_TIMEOUT_POINTER = {"futex": 3, "ppoll": 2, "select": 4, "pselect": 4}
_TIMEOUT_NUMBER = {"poll": 2, "epoll_wait": 3, "epoll_pwait": 3}
_RANK_VARIABLES = {  # the innermost launcher first, as the recorder has them
    "RANK": "WORLD_SIZE",
    "OMPI_COMM_WORLD_RANK": "OMPI_COMM_WORLD_SIZE",
    "PMIX_RANK": "SLURM_NTASKS",
    "PMI_RANK": "PMI_SIZE",
    "SLURM_PROCID": "SLURM_NTASKS",
}
_FUTEX_PRIVATE, _FORKED_WITHOUT_EXEC, _CONTENDED = 128, 0x40, 2
_MOST_POLLED = 256
_TICKS = os.sysconf("SC_CLK_TCK")


class Counters(NamedTuple):
    threads: dict[int, tuple[int, str]]  # CPU ticks, and the count of context switches
    io: int


def _text(path: str) -> str:
    try:
        with open(path, errors="replace") as file:  # noqa: PTH123  a job has thousands of these, and pathlib is slow
            return file.read()
    except OSError:
        return ""


def _numbered(folder: str) -> list[int]:
    try:
        return sorted(int(name) for name in os.listdir(folder) if name.isdecimal())  # noqa: PTH208
    except OSError:
        return []


def _stat(folder: str) -> tuple[str, list[str]]:
    """Return the name, and the fields that follow it. There are none if the process has gone."""
    name, _, fields = _text(f"{folder}/stat").partition("(")[2].rpartition(")")
    return name, fields.split()


def with_descendants(roots: Iterable[int], but: int | None = None) -> list[int]:
    """List the living processes, parents first. The process `but` is left out, with what it started."""
    children: dict[int, list[int]] = {}
    living = set()
    for pid in _numbered("/proc"):
        if (fields := _stat(f"/proc/{pid}")[1]) and fields[0] not in "ZX":
            children.setdefault(int(fields[1]), []).append(pid)
            living.add(pid)
    found = dict.fromkeys(pid for pid in roots if pid in living and pid != but)
    pending = list(found)
    for pid in pending:
        more = [child for child in children.get(pid, ()) if child not in found and child != but]
        found |= dict.fromkeys(more)
        pending += more
    return pending


def cpu_seconds(pids: Iterable[int]) -> float:
    """Sum the CPU time of these processes, and of the children that they have reaped."""
    return sum(sum(map(int, _stat(f"/proc/{pid}")[1][11:15])) for pid in pids) / _TICKS


def ptrace_scope() -> int | None:
    scope = _text("/proc/sys/kernel/yama/ptrace_scope").strip()
    return int(scope) if scope.isdecimal() else None


def runs_python(pid: int) -> bool:
    return re.search(r"/(?:lib)?python[\d.]*[^/\n]*$", _text(f"/proc/{pid}/maps"), re.MULTILINE) is not None


def counters(pid: int) -> Counters:
    threads = {}
    for thread in _numbered(f"/proc/{pid}/task"):
        folder = f"/proc/{pid}/task/{thread}"
        switches = _text(f"{folder}/status").partition("voluntary_ctxt_switches")[2]
        threads[thread] = sum(map(int, _stat(folder)[1][11:13])), switches
    return Counters(threads, sum(map(int, re.findall(r"[rw]char: (\d+)", _text(f"/proc/{pid}/io")))))


def read_process(pid: int, before: Counters, seconds: float) -> Process | None:
    """Describe a process, and what it has done in the `seconds` since its counters were read."""
    name, fields = _stat(f"/proc/{pid}")
    if not fields or fields[0] in "ZX":
        return None
    now = counters(pid)
    process = Process(pid=pid, parent=int(fields[1]), name=name, forked=bool(int(fields[6]) & _FORKED_WITHOUT_EXEC))
    process.did_io, process.uses_gpu = now.io != before.io, "/libcuda.so" in _text(f"/proc/{pid}/maps")
    ticks = sum(used - before.threads.get(thread, (0, ""))[0] for thread, (used, _) in now.threads.items())
    process.busy = round(ticks / _TICKS / seconds, 2)
    process.handled_signals = int(fields[31])
    _add_rank(process)
    try:
        memory = os.open(f"/proc/{pid}/mem", os.O_RDONLY)
    except OSError as error:
        process.denied, memory = isinstance(error, PermissionError), None
    for number in sorted(now.threads, key=lambda each: each != pid):
        name, fields = _stat(f"/proc/{pid}/task/{number}")
        if fields:
            thread = Thread(id=number, name=name, state=fields[0], cpu_seconds=now.threads[number][0] / _TICKS)
            thread.moved = thread.state == "R" or now.threads[number] != before.threads.get(number)
            with suppress(OSError, ValueError, IndexError, struct.error):
                _add_call(thread, pid, memory, now.threads)
            process.threads.append(thread)
    if memory is not None:
        os.close(memory)
    return process if process.threads else None


def variables_of(pid: int) -> dict[str, str]:
    return dict(entry.partition("=")[::2] for entry in _text(f"/proc/{pid}/environ").split("\0"))


def _add_rank(process: Process) -> None:
    variables = variables_of(process.pid)
    if name := next((name for name in _RANK_VARIABLES if variables.get(name, "").isdecimal()), None):
        size = variables.get(_RANK_VARIABLES[name], "")
        process.rank, process.world_size = int(variables[name][:9]), int(size[:9]) if size.isdecimal() else None


def _add_call(thread: Thread, pid: int, memory: int | None, siblings: Iterable[int]) -> None:
    number, *words = _text(f"/proc/{pid}/task/{thread.id}/syscall").split() or [""]
    if not number.isdecimal():
        # Without leave to trace, the kernel still tells the function that the thread sleeps in.
        channel = _text(f"/proc/{pid}/task/{thread.id}/wchan")
        thread.call = f"kernel:{channel}" if thread.state != "R" and len(channel) > 1 else None
        return
    thread.call = call = _CALLS.get(number, f"system call {number}")
    arguments = [int(word, 16) for word in words]
    if call in _TIMEOUT_POINTER:
        thread.timed = arguments[_TIMEOUT_POINTER[call]] != 0
    elif call in _TIMEOUT_NUMBER:
        thread.timed = _signed(arguments[_TIMEOUT_NUMBER[call]]) >= 0
    if call == "wait4" and _signed(arguments[0]) > 0:
        thread.awaited = _signed(arguments[0])
    elif call == "futex":
        thread.shared = not arguments[1] & _FUTEX_PRIVATE
        thread.awaited = _futex_owner(arguments, memory, set(siblings), shared=thread.shared)
    descriptors = _descriptors(call, arguments, pid, memory)
    thread.files = [OpenFile(str(Path(f"/proc/{pid}/fd/{each}").readlink())) for each in descriptors]


def _signed(word: int) -> int:
    return (word + 2**31) % 2**32 - 2**31


def _futex_owner(arguments: Sequence[int], memory: int | None, threads: set[int], *, shared: bool) -> int | None:
    """Read glibc's records: pthread_join waits on the thread's id, and a mutex has its owner's in its third word."""
    expected = _signed(arguments[2])
    if shared and expected in threads:
        return expected
    if memory is None or expected != _CONTENDED or arguments[1] & ~_FUTEX_PRIVATE:
        return None
    owner: int = struct.unpack("i", os.pread(memory, 4, arguments[0] + 8))[0]
    return owner if owner in threads else None


def _descriptors(call: str, arguments: Sequence[int], pid: int, memory: int | None) -> list[int]:
    if call in _ON_A_FILE:
        return [_signed(arguments[0])]
    if call in ("epoll_wait", "epoll_pwait"):
        return [int(each) for each in re.findall(r"tfd:\s*(\d+)", _text(f"/proc/{pid}/fdinfo/{arguments[0]}"))]
    if call in ("poll", "ppoll") and memory is not None and arguments[1] <= _MOST_POLLED:
        polled = struct.iter_unpack("ihh", os.pread(memory, 8 * arguments[1], arguments[0]))
        return [descriptor for descriptor, _, _ in polled if descriptor >= 0]
    return []


def find_peers(processes: Sequence[Process]) -> None:
    """Fill in who could end each wait on a pipe or a file lock, whether or not it belongs to the job."""
    waits = [(p, t, file) for p in processes for t in p.threads if not t.timed for file in t.files]
    pipes = {file.name for _, _, file in waits if file.name.startswith("pipe:")}
    ends = list(_pipe_ends(pipes)) if pipes else []
    for process, thread, file in waits:
        if thread.call in ("flock", "fcntl"):
            file.peers = _lock_holders(process.pid)
        elif file.name in pipes:
            writes = thread.call in ("write", "writev")
            file.peers = sorted({pid for name, pid, is_writer in ends if name == file.name and is_writer != writes})


def _pipe_ends(pipes: set[str]) -> Iterator[tuple[str, int, bool]]:
    for pid in _numbered("/proc"):
        for descriptor in _numbered(f"/proc/{pid}/fd"):
            with suppress(OSError):
                link = f"/proc/{pid}/fd/{descriptor}"
                if (name := os.readlink(link)) in pipes:  # noqa: PTH115
                    yield name, pid, bool(os.lstat(link).st_mode & 0o200)


def _lock_holders(waiter: int) -> list[int]:
    locks = re.findall(r"^(\d+): +(-> )?\w+ +\w+ +\w+ +(\d+) ", _text("/proc/locks"), re.MULTILINE)
    wanted = {lock for lock, waits, pid in locks if waits and int(pid) == waiter}
    return [int(pid) for lock, waits, pid in locks if lock in wanted and not waits]

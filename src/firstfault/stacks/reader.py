"""The helper process that takes a snapshot. pystack reads the stacks, in a fork for each process."""

import json
import os
import pickle
import signal
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from firstfault.runfolder.snapshot import Frame, Process, Snapshot, encode_snapshot
from firstfault.stacks import gdb, proc
from firstfault.stacks.source import describe_line

_WATCH_SECONDS = 0.4  # between the two readings that show what moves
_SECONDS_FOR_A_PROCESS = 30
_MOST_AT_ONCE = 8  # native frames need each library's symbols in memory
_MOST_FRAMES = 200
_SPAWN = "/torch/multiprocessing/spawn.py"
_MOST_NATIVE_FRAMES = 24


class _Stack(NamedTuple):
    lines: list[tuple[str, int, str]]
    native: list[str]
    has_gil: bool
    spawn_index: int | None = None


_Stacks = dict[int, _Stack] | str  # by thread, or why there are none


def main() -> None:
    request = json.loads(sys.argv[1])
    sys.stdout.buffer.write(encode_snapshot(read_job(request["roots"], request["names"], native=request["native"])))


def read_job(roots: list[int], names_file: str | None, *, native: bool) -> Snapshot:
    """Read the Python frames of these processes and their descendants, or else the native frames of just these."""
    with suppress(ImportError):
        import pystack.engine  # noqa: F401  once, for all the forks

    pids = roots if native else proc.with_descendants(roots, but=os.getppid())
    began = time.monotonic()
    before = {pid: proc.counters(pid) for pid in pids}
    pythons = [pid for pid in pids if not native and proc.runs_python(pid)]
    # Under `run`, which gives the names, the recorder knows the ranks.
    stacks = dict(_in_forks(partial(_read_stacks, native=False, find_rank=names_file is None), pythons))
    time.sleep(max(0, began + _WATCH_SECONDS - time.monotonic()))
    processes = [p for pid in pids if (p := proc.read_process(pid, before[pid], time.monotonic() - began))]
    proc.find_peers(processes)

    if native:
        # A process that is stopped or in the kernel cannot be paused now, and would take the signal later.
        processes = [p for p in processes if all(thread.state in "RS" for thread in p.threads)]
        stacks = dict(_in_forks(partial(_read_stacks, native=True), [p.pid for p in processes]))
    running = [p.pid for p in processes if p.pid in pythons and any(thread.state == "R" for thread in p.threads)]
    again = dict(_in_forks(partial(_read_stacks, native=False), running))
    names = _thread_names(names_file)
    for process in processes:
        _add_stacks(process, stacks.get(process.pid, {}), again.get(process.pid, {}), names)
    return Snapshot(time=time.time(), roots=roots, ptrace_scope=proc.ptrace_scope(), processes=processes)


def _add_stacks(process: Process, first: _Stacks, second: _Stacks, names: dict[tuple[int, int], str]) -> None:
    if isinstance(first, str):
        process.error, first = None if process.denied else first, {}
    later = {} if isinstance(second, str) else second
    for thread in process.threads:
        earlier, latest = first.get(thread.id), later.get(thread.id) or first.get(thread.id)
        thread.python_name = names.get((process.pid, thread.id))
        if latest:
            thread.left_its_line = earlier is not None and earlier.lines != latest.lines
            thread.native, thread.has_gil = latest.native, latest.has_gil
            process.rank = latest.spawn_index if process.rank is None else process.rank
            thread.frames = [_frame(process.pid, *line) for line in latest.lines]


def _frame(pid: int, file: str, line: int, function: str) -> Frame:
    # Through the process's own root and folder: it may be in a container, and its paths may be relative.
    path = f"/proc/{pid}/root{file}" if file.startswith("/") else f"/proc/{pid}/cwd/{file}"
    return Frame(file, line, function, *describe_line(path, line))


def _read_stacks(pid: int, *, native: bool, find_rank: bool = False) -> _Stacks:
    if native and not proc.runs_python(pid):
        return {thread: _Stack([], own, False) for thread, own in gdb.native_frames(pid, _MOST_NATIVE_FRAMES).items()}
    try:
        from pystack.engine import NativeReportingMode, get_process_threads

        mode = NativeReportingMode.ALL if native else NativeReportingMode.OFF
        threads = get_process_threads(pid, stop_process=native, native_mode=mode)
        stacks = {thread.tid: _stack_of(thread) for thread in threads}
        lines = stacks[pid].lines if find_rank and pid in stacks else []
        if any(file.endswith(_SPAWN) and name == "_wrap" for file, _, name in lines):
            stacks[pid] = stacks[pid]._replace(spawn_index=_spawn_index(pid))
        return stacks
    except Exception as error:
        return f"{type(error).__name__}: {error}"


def _spawn_index(pid: int) -> int | None:
    """torch.multiprocessing.spawn gives a process its rank as an argument, and not in the environment."""
    from pystack.engine import get_process_threads

    with suppress(Exception):
        for frame in (
            frame for thread in get_process_threads(pid, stop_process=False, locals=True) for frame in thread.frames
        ):
            if frame.code.filename.endswith(_SPAWN) and frame.code.scope == "_wrap":
                return int(frame.arguments["i"])
    return None


def _stack_of(thread: Any) -> _Stack:
    from pystack.types import NativeFrame, frame_type

    lines = [(frame.code.filename, frame.code.location.lineno, frame.code.scope) for frame in thread.frames]
    native = []
    for frame in reversed(thread.native_frames):
        kind = frame_type(frame, thread.python_version)
        if kind is NativeFrame.FrameType.EVAL:  # the rest is the interpreter, running the Python frames
            break
        if kind is NativeFrame.FrameType.OTHER:
            where = f"{frame.path}:{frame.linenumber}" if frame.linenumber else Path(frame.library).name
            native.append(f"{frame.symbol[:200]} ({where})")
    return _Stack(lines[::-1][:_MOST_FRAMES], native[:_MOST_NATIVE_FRAMES], thread.holds_the_gil > 0)


def _in_forks(read: Callable[[int], _Stacks], pids: Iterable[int]) -> Iterator[tuple[int, _Stacks]]:
    """Unlike a process pool, lose only one result when a reader crashes."""
    waiting: list[tuple[int, int, int]] = []
    most = min(len(os.sched_getaffinity(0)), _MOST_AT_ONCE)
    for pid in pids:
        if len(waiting) == most:
            yield _collect(*waiting.pop(0))
        source, sink = os.pipe()
        if (child := os.fork()) == 0:
            try:
                signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
                signal.alarm(_SECONDS_FOR_A_PROCESS)
                with os.fdopen(sink, "wb") as pipe:
                    pickle.dump(read(pid), pipe)
            finally:
                os._exit(0)
        os.close(sink)
        waiting.append((pid, child, source))
    yield from (_collect(*each) for each in waiting)


def _collect(pid: int, child: int, source: int) -> tuple[int, _Stacks]:
    with os.fdopen(source, "rb") as pipe:
        content = pipe.read()
    with suppress(ChildProcessError):
        os.waitpid(child, 0)
    try:
        return pid, pickle.loads(content)
    except (EOFError, pickle.UnpicklingError):
        return pid, "pystack crashed or took too long"


def _thread_names(file: str | None) -> dict[tuple[int, int], str]:
    """Read what watch/startup/thread_names.py wrote."""
    names = {}
    with suppress(OSError, ValueError):
        for entry in Path(file).read_bytes().split(b"\0")[:-1] if file else ():
            pid, thread, name = entry.split(b" ", 2)
            names[int(pid), int(thread)] = name.decode(errors="replace")
    return names

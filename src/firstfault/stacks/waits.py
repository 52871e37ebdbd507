"""Say what a thread in a snapshot waits for, from its Python frames and its system call."""

import re
import signal
from enum import Enum

from msgspec import Struct

from firstfault.model.fault import Location
from firstfault.runfolder.snapshot import Frame, Process, Thread

_LIBRARY = re.compile(r"(?:site|dist)-packages|/firstfault/(?:platforms|watch)/|/lib(?:64)?/python[\d.]+/|^<frozen ")
_SYSTEM_SOURCE = re.compile(r"[^/]|/usr/(?:include|lib|src)/|.*/(?:sysdeps|nptl|glibc[^/]*)/")
_LAUNCHER = re.compile(r"/bin/[\w-]+$")
_COLLECTIVE = re.compile(
    r"_?(?:all_?(?:reduce|gather|to_all)|reduce|broadcast|gather|scatter|(?:monitored_)?barrier|send|recv"
    r"|init_process_group|new_group|split_group|destroy_process_group|batch_isend_irecv)"
)
_HOUSEKEEPING_FILES = (
    "/tqdm/_monitor.py",
    "/torch/utils/data/_utils/pin_memory.py",
    "/torch/_inductor/compile_worker/",
    "/multiprocessing/resource_sharer.py",
)
_HOUSEKEEPING_NAMES = ("pt_", "gloo_", "cuda", "NCCL", "jemalloc")
_DEVICE_LIBRARY = re.compile(r"libcuda\.so|libnccl|libamdhip|librccl|libOpenCL|\bnccl[A-Z]")
_STANDARD_WAITS = (
    "/threading.py",
    "/multiprocessing/synchronize.py",
    "/multiprocessing/queues.py",
    "/futures/thread.py",
)
_NATIVE_WAIT = re.compile(r"\.wait\(|_engine_run_backward|synchronize|_broadcast_coalesced")
_WAKING_SIGNALS = (1, 10, 12, 14, 15)  # by Linux's numbers: SIGHUP, SIGUSR1, SIGUSR2, SIGALRM, SIGTERM
_SLEEPS = ("sleep", "clock_sleep")
_SIGNALS = ("pause", "sigsuspend", "sigtimedwait")
_KERNEL_WORDS = {"futex": "a lock or a condition", "pipe": "a pipe", "do_wait": "a child process", "sleep": "a timer"}


class Kind(Enum):
    RUNNING = "running"
    OUTSIDE = "outside"  # a timer, a signal, a socket or a terminal: no fault of the job's
    COLLECTIVE = "collective"
    KERNEL = "kernel"
    LOCK = "lock"
    CONDITION = "condition"  # a queue, a future, a thread's end: any other thread may end the wait
    GIL = "gil"
    LOADER = "loader"
    PIPE = "pipe"
    FILE_LOCK = "file-lock"
    CHILD = "child"
    DISK = "disk"
    STOPPED = "stopped"


class Wait(Struct, frozen=True):
    kind: Kind
    what: str | None  # in words; None while running
    across_processes: bool = False  # on a lock or a queue of multiprocessing's


def is_users(frame: Frame) -> bool:
    return not _LIBRARY.search(frame.file) and not _LAUNCHER.search(frame.file)


def users_line(thread: Thread) -> Location | None:
    """Return the innermost line of the user's own code, or else of any."""
    frame = next(filter(is_users, own_frames(thread)), thread.frames[0] if thread.frames else None)
    if frame:
        return Location(frame.file, frame.line, frame.text, frame.function)
    places = (re.fullmatch(r"(.*) \((.+):(\d+)\)", each) for each in thread.native)
    own = next((p for p in places if p and not _SYSTEM_SOURCE.match(p[2])), None)
    return Location(own[2], int(own[3]), None, own[1]) if own else None


def own_frames(thread: Thread) -> list[Frame]:
    """Leave out the frames that a forked worker has from its parent."""
    starts = (at for at, frame in enumerate(thread.frames) if _starts_worker(frame))
    return thread.frames[: next(starts, len(thread.frames))] or thread.frames


def handles_signals(process: Process) -> bool:
    """Return whether it has a handler of its own, which could end a wait. Python always has one for SIGINT."""
    numbers = _WAKING_SIGNALS if process.threads[0].frames else (*_WAKING_SIGNALS, signal.SIGINT)
    return any(process.handled_signals >> (number - 1) & 1 for number in numbers)


def is_spawned(thread: Thread) -> bool:
    return any(map(_starts_worker, thread.frames))


def _starts_worker(frame: Frame) -> bool:
    return frame.function == "_bootstrap" and frame.file.endswith("/multiprocessing/process.py")


def feeds_a_queue(thread: Thread) -> bool:
    return runs(thread, "/multiprocessing/queues.py", "_feed")


def waits_in_standard_library(thread: Thread) -> bool:
    return any(frame.file.endswith(_STANDARD_WAITS) for frame in thread.frames[:1])


def waits_in_backward(thread: Thread, wait: Wait) -> bool:
    is_asleep = thread.state == "S" and not thread.moved and wait.kind in (Kind.CONDITION, Kind.OUTSIDE)
    return is_asleep and any(frame.function == "_engine_run_backward" for frame in thread.frames[:1])


def spins_beside_gpu(process: Process) -> bool:
    """CUDA waits by spinning, in any call that needs a result. Only native frames tell that from long work."""
    main = process.threads[0]
    return process.uses_gpu and main.state == "R" and not (main.left_its_line or main.native or process.did_io)


def is_in_some_collective(process: Process, thread: Thread) -> bool:
    """Judge by the stack alone, for a rank whose collectives were not recorded."""
    wait = wait_of(process, thread)
    return wait.kind in (Kind.COLLECTIVE, Kind.KERNEL) or waits_in_backward(thread, wait) or spins_beside_gpu(process)


def may_be_in_collective(process: Process, thread: Thread, wait: Wait, *, on_device: bool) -> bool:
    """Return whether a rank's unanswered calls could be what holds up this thread."""
    if wait.kind in (Kind.COLLECTIVE, Kind.KERNEL):
        return wait.kind is Kind.COLLECTIVE or on_device
    if wait.kind is Kind.RUNNING:
        return on_device and thread.id == process.pid and spins_beside_gpu(process)
    if wait.kind not in (Kind.CONDITION, Kind.OUTSIDE) or waits_in_standard_library(thread) or acquired_lock(thread):
        return False
    line = f"{thread.frames[0].function} {thread.frames[0].text}" if thread.frames else ""
    return thread.call == "futex" or (not thread.files and _NATIVE_WAIT.search(line) is not None)


def runs(thread: Thread, file: str, *functions: str) -> bool:
    return any(frame.file.endswith(file) and frame.function in functions for frame in thread.frames)


def is_loader_worker(thread: Thread) -> bool:
    return runs(thread, "/data/_utils/worker.py", "_worker_loop")


def is_housekeeping(thread: Thread) -> bool:
    """Return whether a library's thread only looks after itself, and so will never release the program."""
    if thread.frames:
        return any(part in frame.file for frame in thread.frames for part in _HOUSEKEEPING_FILES)
    return thread.name.startswith(_HOUSEKEEPING_NAMES)


def thread_title(process: Process, thread: Thread) -> str:
    if thread.id == process.pid:
        return "DataLoader worker" if is_loader_worker(thread) else "main thread"
    if feeds_a_queue(thread):
        return "feeder thread of a multiprocessing.Queue"
    target = next((f.function for f in reversed(thread.frames) if not f.file.endswith("/threading.py")), None)
    own_name = thread.name if thread.name != process.name else None
    return f"thread {thread.python_name or target or own_name or thread.id}"


def collective_in(thread: Thread) -> str | None:
    """Name the function of torch.distributed that the thread is in."""
    name = None
    for frame in thread.frames:
        if frame.file.endswith("/distributed_c10d.py") and _COLLECTIVE.match(frame.function):
            name = frame.function
        elif is_users(frame):
            break
    return name


def acquired_lock(thread: Thread) -> str | None:
    """Name the lock that the thread is taking, as the nearest source outside the standard wrappers spells it."""
    frames = [f for f in thread.frames[:3] if not f.file.endswith(("/threading.py", "/multiprocessing/synchronize.py"))]
    innermost = thread.frames[0] if thread.frames else None
    if innermost and innermost.file.endswith("/threading.py") and innermost.function != "__enter__":
        return None  # a condition, a semaphore or a join
    if innermost and innermost.file.endswith("/synchronize.py") and innermost.function != "__enter__":
        return None
    if innermost and "importlib" in innermost.file and innermost.function == "acquire":
        return "a module's import lock"
    return frames[0].acquires if frames and innermost and innermost.acquires else None


def wait_of(process: Process, thread: Thread) -> Wait:
    if thread.state == "T":
        return Wait(Kind.STOPPED, "SIGCONT: it is stopped")
    if thread.state == "t":
        return Wait(Kind.OUTSIDE, "a debugger")
    if thread.left_its_line:
        return Wait(Kind.RUNNING, None)
    if name := collective_in(thread):
        return Wait(Kind.COLLECTIVE, name)
    if runs(thread, "/data/dataloader.py", "_try_get_data"):
        return Wait(Kind.LOADER, "a batch from its DataLoader workers")
    if any(map(_DEVICE_LIBRARY.search, thread.native)) and (thread.frames or thread.id == process.pid):
        return Wait(Kind.KERNEL, "the GPU")
    if thread.state == "R":
        return Wait(Kind.RUNNING, None)
    if thread.state == "D":
        on = f"the file {thread.files[0].name}" if thread.files else "a disk or a driver"
        return Wait(Kind.RUNNING, None) if thread.moved else Wait(Kind.DISK, on)
    return _blocked_in(process, thread)


def _blocked_in(process: Process, thread: Thread) -> Wait:
    call = thread.call or ""
    holder = next((other for other in process.threads if other.has_gil and other is not thread), None)
    if holder and thread.frames and call == "futex" and thread.timed and thread.moved and not _waits_in_python(thread):
        return Wait(Kind.GIL, f"the GIL, which {thread_title(process, holder)} holds")
    if call in _SLEEPS or (thread.timed and not thread.files):
        return Wait(Kind.OUTSIDE, "a timer" if call != "futex" else "another thread, with a time limit")
    if thread.moved and not thread.timed:
        return Wait(Kind.RUNNING, None)
    # Some sandboxes hide the system call, and then only a line that takes a lock with no time limit is sure.
    if call == "futex" or (not call and acquired_lock(thread) and "timeout" not in (thread.frames[0].text or "")):
        return _futex_wait(thread)
    if call in ("wait4", "waitid"):
        return Wait(Kind.CHILD, "a child process")
    if call in _SIGNALS:
        return Wait(Kind.OUTSIDE, "a signal")
    if thread.files:
        return _file_wait(thread)
    words = next((words for part, words in _KERNEL_WORDS.items() if part in call), None)
    return Wait(
        Kind.OUTSIDE,
        words
        or (
            "a file to open" if call == "open" else call.removeprefix("kernel:") or "something that /proc does not show"
        ),
    )


def _waits_in_python(thread: Thread) -> bool:
    return thread.frames[0].acquires is not None


def _futex_wait(thread: Thread) -> Wait:
    across = any("/multiprocessing/" in frame.file for frame in thread.frames[:1]) or thread.shared
    if lock := acquired_lock(thread):
        return Wait(Kind.LOCK, f"the lock {lock}", across)
    if thread.awaited and not thread.shared:
        return Wait(Kind.LOCK, "a mutex")
    outer = [frame for frame in thread.frames[:5] if _LIBRARY.search(frame.file)]
    if thread.awaited or any(frame.function == "join" and "threading" in frame.file for frame in outer):
        return Wait(Kind.CONDITION, "a thread to end")
    frames = thread.frames
    if len(frames) > 2 and frames[1].file.endswith("/threading.py") and frames[1].function == "wait":
        # `Event.wait()` is also how a program sleeps until it gets a signal.
        return Wait(Kind.OUTSIDE, "an event") if is_users(frames[2]) else Wait(Kind.CONDITION, _awaited_result(outer))
    if thread.shared and not outer:
        return Wait(Kind.OUTSIDE, "a semaphore of another process")
    return Wait(
        Kind.CONDITION, _awaited_result(outer) if waits_in_standard_library(thread) else "a native lock", across
    )


def _awaited_result(frames: list[Frame]) -> str:
    words = {"queue": "a queue", "futures": "a future", "pool": "a pool's result"}
    return next((what for frame in frames for part, what in words.items() if part in frame.file), "a condition")


def _file_wait(thread: Thread) -> Wait:
    names = [file.name for file in thread.files]
    if thread.call in ("flock", "fcntl"):
        return Wait(Kind.FILE_LOCK if thread.files[0].peers else Kind.OUTSIDE, f"the lock on {names[0]}")
    if all(name.startswith("pipe:") for name in names):
        what = "room in a pipe" if thread.call in ("write", "writev") else "data from a pipe"
        if runs(thread, "/multiprocessing/spawn.py", "join"):
            what = "its ranks to end"
        is_known = not thread.timed and all(file.peers for file in thread.files)
        return Wait(Kind.PIPE if is_known else Kind.OUTSIDE, what)
    if thread.call in ("accept", "accept4"):
        return Wait(Kind.OUTSIDE, "a connection")
    if any(name.startswith("socket:") for name in names):
        return Wait(Kind.OUTSIDE, "a socket")
    return Wait(Kind.OUTSIDE, "the terminal" if names[0].startswith(("/dev/pts", "/dev/tty")) else names[0])

"""Give the child our original environment, and exit with its status or signal."""

import os
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from firstfault.runfolder.process_tree import SHELLS

_PR_SET_DUMPABLE = 4
_reaps_all = False
_is_command_line = False


def undo_locale_coercion() -> None:
    """In the C locale Python sets LC_CTYPE for itself, and the program would inherit that."""
    with suppress(OSError):
        given = Path("/proc/self/environ").read_bytes().split(b"\0")
        os.environ.pop("LC_CTYPE", None)
        for entry in given:
            if entry.startswith(b"LC_CTYPE="):
                os.environb[b"LC_CTYPE"] = entry.partition(b"=")[2]


def take_over_process() -> None:
    """For `firstfault run`, whose process does nothing else: every signal that it gets is meant for the program.

    As a container's process 1 it also inherits every orphan, and must reap them.
    """
    global _is_command_line, _reaps_all
    _is_command_line, _reaps_all = True, os.getpid() == 1


def is_taken_over() -> bool:
    return _is_command_line


def ignored_at_start() -> set[int]:
    """The signals that the program would have inherited as ignored."""
    hidden = {signal.SIGPIPE, signal.SIGXFSZ}
    ignored = {int(number) for number in signal.valid_signals() - hidden if signal.getsignal(number) is signal.SIG_IGN}
    # Python ignores those two before any code of ours runs. A shell hands on its own setting, so that can be read.
    with suppress(OSError, KeyError):
        lines = Path(f"/proc/{os.getppid()}/status").read_text(errors="replace").splitlines()
        parent = dict(line.partition(":\t")[::2] for line in lines)
        if Path(f"/proc/{os.getppid()}/exe").readlink().name in SHELLS:
            ignored |= {number for number in hidden if int(parent["SigIgn"], 16) >> (number - 1) & 1}
    return ignored


def wait_for(pid: int) -> int:
    """The status with which this child next stops or ends."""
    while True:
        child, status = os.waitpid(-1 if _reaps_all else pid, os.WUNTRACED)
        if child == pid:
            return status


def end_like(status: int) -> NoReturn:
    """Exit with this status or, if it is negative, die of that signal: shells and schedulers tell the two apart."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, AttributeError):  # its reader has gone, or it was closed from the start
            stream.flush()
    if status < 0:
        import ctypes

        # A core of ours would overwrite the program's.
        ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)
        with suppress(OSError):  # SIGKILL has no handler to reset
            signal.signal(-status, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [-status])
        signal.raise_signal(-status)
    # At once: Python's own exit would change the status if an output is closed, and takes a tenth of our start-up.
    os._exit(128 - status if status < 0 else status)

"""Record the unhandled exception that ends a Python process, whose traceback a script may send anywhere.

It runs in the user's interpreter. The entry's format is that of native/recorder/process/journal.c.
"""
# ruff: noqa: PTH118

import atexit
import os
import sys
import time

_FRAMEWORKS = ("torch", "jax", "tensorflow", "cupy", "triton", "mindspore")
_MOST_BYTES, _MOST_FRAMES, _LONGEST_MESSAGE = 2 << 20, 40, 4096


def _traceback(error: BaseException) -> str:
    """By hand: an import now could run a file of the user's, and makes Python forget to die of a Ctrl-C."""
    frames, at = [], error.__traceback__
    while at:
        code = at.tb_frame.f_code
        frames.append(f'  File "{code.co_filename}", line {at.tb_lineno}, in {code.co_name}')
        at = at.tb_next
    name = f"{type(error).__module__}.{type(error).__qualname__}".removeprefix("builtins.").removeprefix("__main__.")
    last = f"{name}: {str(error)[:_LONGEST_MESSAGE]}".removesuffix(": ")
    return "\n".join(["Traceback (most recent call last):", *frames[-_MOST_FRAMES:], last, ""])


def _record(folder: str) -> None:
    try:
        error = getattr(sys, "last_value", None)
        has_framework = any(name in sys.modules for name in _FRAMEWORKS)
        if error is None and not has_framework:
            return
        kind, text = ("", "") if error is None else (type(error).__name__, _traceback(error))
        head = f"{time.time_ns()} {os.getpid()} {os.getppid()} 0 {has_framework:d}"
        entry = "\0".join((head, kind, text.replace("\0", " "), "")).encode(errors="replace")
        journal = os.open(os.path.join(folder, "tree.python"), os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        try:
            if os.fstat(journal).st_size < _MOST_BYTES:
                os.write(journal, entry)
        finally:
            os.close(journal)
    except Exception:  # the program's exit must not show a failure of ours
        pass


if "FIRSTFAULT_RUN" in os.environ:
    atexit.register(_record, os.environ["FIRSTFAULT_RUN"])

"""Bindings for libc and system calls, which raise OSError. They are bound on import, to be safe after a fork."""

import ctypes
import os

CLONE_FS, CLONE_NEWNS, CLONE_NEWUSER = 0x200, 0x20000, 0x10000000

_libc = ctypes.CDLL(None, use_errno=True)
_functions = {name: getattr(_libc, name, None) for name in ("mount", "prctl", "setns", "syscall", "unshare")}


def call(name: str, *arguments: int | bytes | None) -> int:
    function = _functions[name]
    assert function is not None
    result: int = function(*(ctypes.c_long(each) if isinstance(each, int) else each for each in arguments))
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}")
    return result

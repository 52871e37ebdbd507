"""Work around the [opencl] extra's PoCL, which builds nothing on the newest CPUs without the recorder."""

import ctypes
from contextlib import suppress

from firstfault import _native


def mend(device: int) -> None:
    """In our own process. It is harmless on any other device."""
    with suppress(OSError):
        ctypes.CDLL(str(_native.library("libfirstfault.so"))).firstfault_mend_pocl(ctypes.c_void_p(device))

"""An opened device as the known-answer tests use it, and the libraries behind it."""

import ctypes
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from firstfault.model.fault import Fault

Words = NDArray[np.uint32]

GROUP = 64  # threads in each block or work-group
_RTLD_DI_LINKMAP = 2


class Untestable(Exception):
    """The tests could not run, for a reason that says nothing against the device: it is full, or in exclusive use."""


class DeviceFailed(Exception):
    """The driver reported that the device failed while it ran a test."""

    def __init__(self, fault: Fault) -> None:
        super().__init__(fault.summary)
        self.fault = fault


class Memory(Protocol):
    @property
    def address(self) -> int | None: ...

    def write(self, words: Words, at: int = 0) -> None:
        """`at` counts words."""

    def read(self, count: int) -> Words: ...


class Workbench(Protocol):
    """One device, with the kernels that `known_answers.py` describes. Closing it frees its memory."""

    @property
    def kernels(self) -> set[str]: ...

    @property
    def spare_bytes(self) -> int:
        """How much memory a test may take without harm to other work."""

    def allocate(self, words: int) -> Memory: ...

    def launch(self, kernel: str, threads: int, data: Any, other: Any, seed: int, mask: int, flip: int, /) -> None:
        """Run it to its end. `threads` is a multiple of `GROUP`; `data` and `other` are from `allocate`."""


def would_load(*names: str) -> dict[str, str]:
    """The file that the dynamic loader finds for each of these libraries, by loading it."""
    paths = {}
    for name in names:
        try:
            library = ctypes.CDLL(name)
        except OSError:
            continue
        link = ctypes.POINTER(ctypes.c_char_p * 2)()  # a `link_map` begins with an address and the path
        ctypes.CDLL(None).dlinfo(ctypes.c_void_p(library._handle), _RTLD_DI_LINKMAP, ctypes.byref(link))
        paths[name] = str(Path((link.contents[1] or b"").decode(errors="backslashreplace")).resolve())
    return paths

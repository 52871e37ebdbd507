"""Make the digest of a buffer with the recorder's own code, to match a replay's results with a trace."""

import ctypes
import struct
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from firstfault._native import FINGERPRINT, library
from firstfault.runfolder.launch_trace import Digest

_DIGEST = struct.Struct("5Q5d2I")  # native/recorder/record/digest.h
_HOLDS_EXACT = 1


@cache
def _function() -> Any:
    function = ctypes.CDLL(str(library(FINGERPRINT))).firstfault_digest
    function.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint64, ctypes.c_int, ctypes.c_void_p]
    return function


def digest_of(before: NDArray[Any], after: NDArray[Any] | None) -> Digest:
    """It has no sketch. The two arrays are of one size."""
    padded = [
        np.pad(values.view(np.uint8), (0, -before.nbytes % 8)) for values in (before, after) if values is not None
    ]
    out = ctypes.create_string_buffer(_DIGEST.size)
    _function()(
        padded[0].ctypes.data, None if after is None else padded[1].ctypes.data, before.nbytes, _HOLDS_EXACT, out
    )
    values = _DIGEST.unpack(out.raw)
    fields: tuple[Any, ...] = (*values[:5], values[5:9], *values[9:])
    return Digest(**dict(zip(Digest.__struct_fields__, fields, strict=True)))

"""Synchronise the CUDA devices after each test, inside the tests' process."""

import ctypes
import os

from firstfault.platforms.cuda.driver import LIBRARY


def wait_for_devices() -> None:
    """Errors are left to the recorder. A test that never used CUDA must not be made to load or start it."""
    try:
        cuda = ctypes.CDLL(LIBRARY, mode=os.RTLD_NOLOAD)
    except OSError:
        return
    current, count = ctypes.c_void_p(), ctypes.c_int()
    if cuda.cuCtxGetCurrent(ctypes.byref(current)) or cuda.cuDeviceGetCount(ctypes.byref(count)):
        return
    if current:
        cuda.cuCtxSynchronize()
    for device in range(count.value):
        flags, active, context = ctypes.c_uint(), ctypes.c_int(), ctypes.c_void_p()
        cuda.cuDevicePrimaryCtxGetState(device, ctypes.byref(flags), ctypes.byref(active))
        if active and cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), device) == 0:
            if context.value != current.value:
                cuda.cuCtxSetCurrent(context)
                cuda.cuCtxSynchronize()
                cuda.cuCtxSetCurrent(current)
            cuda.cuDevicePrimaryCtxRelease_v2(device)

"""Wait for the OpenCL queues after each test, inside the tests' process."""

import ctypes


def wait_for_devices() -> None:
    """Only the recorder knows all the queues."""
    if wait := getattr(ctypes.CDLL(None), "firstfault_wait_opencl", None):
        wait()

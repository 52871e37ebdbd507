"""Run by path in a watched Python process: pads each array in CuPy's default pool, and tells the recorder of it."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_OWN_ALLOCATOR = b"overruns from one CuPy array into another, as the program has its own allocator"


def _recorder() -> Any:
    from ctypes import CDLL, c_uint64, c_void_p

    recorder = CDLL(None)
    recorder.firstfault_pool_took.argtypes = c_uint64, c_uint64
    recorder.firstfault_pool_guard.argtypes = c_uint64, c_uint64, c_void_p
    recorder.firstfault_pool_gave_back.argtypes = (c_uint64,)
    return recorder


def _guarded_pool(cuda: Any, recorder: Any) -> Any:
    padding, gave_back = recorder.firstfault_pool_padding(), recorder.firstfault_pool_gave_back
    getpid = os.getpid  # a module's names may be gone when the last array is freed

    class Lease:
        """Holds a block of CuPy's pool, and releases it only after the recorder has been told."""

        __slots__ = ("block", "pid")

        def __init__(self, block: Any) -> None:
            self.block, self.pid = block, getpid()

        def __del__(self) -> None:
            if self.pid == getpid():  # checking the padding uses CUDA, which a forked child cannot
                gave_back(self.block.ptr)

    class GuardedPool(cuda.MemoryPool):  # type: ignore[misc]
        def malloc(self, size: int) -> Any:
            if not size:
                return super().malloc(size)
            block = super().malloc(size + padding)
            recorder.firstfault_pool_took(block.ptr, block.mem.size)
            recorder.firstfault_pool_guard(block.ptr, size, cuda.get_current_stream().ptr)
            return cuda.MemoryPointer(cuda.UnownedMemory(block.ptr, size, Lease(block), block.device_id), 0)

    return GuardedPool()


def _start() -> None:
    import atexit

    cupy: Any = sys.modules["cupy"]
    try:
        recorder = _recorder()
    except AttributeError:  # the recorder was not loaded into this process, which the verdict says
        return
    try:
        pool = _guarded_pool(cupy.cuda, recorder)
        cupy.cuda.set_allocator(pool.malloc)
        cupy._default_memory_pool = pool
    except Exception:
        recorder.firstfault_pool_unguarded(b"overruns from one CuPy array into another, in this version of CuPy")
        return

    @atexit.register
    def note_other_allocator() -> None:
        if getattr(cupy.cuda.get_allocator(), "__self__", None) not in (pool, None):
            recorder.firstfault_pool_unguarded(_OWN_ALLOCATOR)


sys.modules["_firstfault_after_import"].call("cupy", _start)

"""Copy small results from a GPU to the host, in order, without synchronising.

A result is copied into pinned memory that holds a sentinel, and has arrived once the sentinel is gone. Looking needs
no CUDA call, so it is safe during a graph capture and after a device fault.
"""

import math
import time
from collections import deque
from collections.abc import Callable

import torch
from torch import Tensor

from .pinned import Pool

Handler = Callable[[list[float]], None]

_SENTINEL = -(2.0**127) * 1.2345428466796875  # exact in float32
_MOST_IN_FLIGHT = 1024
_SECONDS_TO_WAIT_AT_EXIT = 3.0


class Readback:
    def __init__(self) -> None:
        self._posted: deque[tuple[Tensor | list[float], Handler]] = deque()
        self._pool = Pool()
        self._devices: set[int] = set()

    def post(self, values: Tensor | list[float], handler: Handler) -> None:
        """Have `handler` called with the values, after those posted earlier."""
        if len(self._posted) < _MOST_IN_FLIGHT:
            if isinstance(values, Tensor):
                values = self._send(values) if values.is_cuda else values.reshape(-1).tolist()
            self._posted.append((values, handler))
        self.deliver()

    def _send(self, values: Tensor) -> Tensor:
        dtype = torch.float64 if values.dtype is torch.float64 else torch.float32
        self._devices.add(values.get_device())
        slot = self._pool.take_tensor(values.numel(), dtype)
        # Converting on the device keeps the copy asynchronous.
        return slot.fill_(_SENTINEL).copy_(values.reshape(-1).to(dtype), non_blocking=True)

    def deliver(self) -> None:
        while self._posted:
            slot, handler = self._posted[0]
            values = slot.tolist() if isinstance(slot, Tensor) else slot
            if isinstance(slot, Tensor):
                if _SENTINEL in values:
                    return
                if not math.isfinite(sum(values)):
                    self._raise_device_error()  # work that was queued behind a fault may have run, on garbage
                self._pool.return_tensor(slot)
            self._posted.popleft()
            handler(values)

    def close(self) -> bool:
        """Wait a little for what is on its way, and return whether all of it came."""
        deadline = time.monotonic() + _SECONDS_TO_WAIT_AT_EXIT
        self.deliver()
        while self._posted and time.monotonic() < deadline:
            self._raise_device_error()
            time.sleep(0.002)
            self.deliver()
        return not self._posted

    def _raise_device_error(self) -> None:
        for device in self._devices:
            torch.cuda.current_stream(device).query()

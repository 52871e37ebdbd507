"""Check operators' outputs for NaN and Inf in batches, without synchronising with the GPU after each.

GPU calls queue up with their tensors. A whole batch is checked in a few launches, and its answer is read one batch
later. The tensors are then still as the operator saw them, because the queue is settled before anything overwrites one.
"""

import contextlib
import math
from collections import defaultdict
from collections.abc import Callable

import torch
from torch import Tensor

from ..base.pinned import Pool
from ..base.values import FLOATS, floats, peak, peaks_on_device
from ..dispatch.call import Call

Examine = Callable[[Call, set[int]], None]  # a call, and the ids of outputs that are not finite
Note = Callable[[Call, float], None]  # a call, and the largest magnitude in its first output

_MOST_CALLS = 128  # in a batch
_SHARE_OF_MEMORY = 1 / 32  # of the device's, for the outputs of a batch
_is_dense = torch.ops.aten.is_non_overlapping_and_dense.default._op


def _non_finite(call: Call, note: Note) -> set[int]:
    if len(call.outputs) > 1 and not any(map(Tensor.dim, call.outputs)):  # as an optimizer's step counts are
        with contextlib.suppress(TypeError):
            if math.isfinite(sum(map(Tensor.item, call.outputs))):
                return set()
    peaks = {id(output): peak(values) for output in call.outputs if (values := floats(output)) is not None}
    note(call, peaks.get(id(call.outputs[0]), 0))
    return {output for output, value in peaks.items() if not math.isfinite(value)}


class _Batch:
    """Calls that were launched on one stream."""

    def __init__(self, device: int, handle: int, pool: Pool) -> None:
        self.device, self.handle = device, handle
        self.calls: list[Call] = []
        self.size = 0
        self._stream = torch.cuda.current_stream(device)
        # By type and density: one tensor with gaps would cost its whole group a launch each.
        self._checked: defaultdict[object, tuple[list[int], list[Tensor]]] = defaultdict(lambda: ([], []))
        self._answers: list[tuple[list[int], Tensor]] = []
        self._pool = pool
        self._done = pool.take_event(device)

    def add(self, call: Call) -> None:
        self.calls.append(call)
        for output in call.outputs:
            self.size += (size := output.nbytes)
            values = output if size and output.dtype in FLOATS else floats(output)
            if values is not None and values.is_cuda:
                ids, tensors = self._checked[values.dtype, values.is_contiguous() or _is_dense(values)]
                ids.append(id(output))
                tensors.append(values)

    def launch(self) -> None:
        with torch.cuda.stream(self._stream):
            for ids, tensors in self._checked.values():
                peaks = peaks_on_device(tensors)
                answer = self._pool.take_tensor(max(_MOST_CALLS, 1 << len(ids).bit_length()), peaks.dtype)
                answer[: len(ids)].copy_(peaks, non_blocking=True)
                self._answers.append((ids, answer))
            self._done.record(self._stream)

    def peaks(self) -> dict[int, float]:
        """Wait for the largest magnitude of each output, by its id."""
        self._done.synchronize()
        self._pool.return_event(self.device, self._done)
        found: dict[int, float] = {}
        for ids, answer in self._answers:
            found.update(zip(ids, answer.tolist(), strict=False))
            self._pool.return_tensor(answer)
        return found


class Window:
    def __init__(self, examine: Examine, note: Note) -> None:
        self._examine, self._note = examine, note
        self._pool = Pool()
        self._open: _Batch | None = None
        self._launched: _Batch | None = None
        self._most_bytes: dict[int, float] = {}

    def add(self, call: Call) -> None:
        first = call.outputs[0]
        source = call.args[1 if call.written else 0] if call.operator.transfers else None
        if isinstance(source, Tensor) and source.get_device() != first.get_device():
            self._add_transfer(call)
        elif first.is_cuda:
            self._queue(call, first.get_device())
        else:
            self._examine(call, _non_finite(call, self._note))

    def _add_transfer(self, call: Call) -> None:
        self.settle()
        for tensor in call.inputs():
            if tensor.is_cuda:
                torch.cuda.current_stream(tensor.device).synchronize()  # the copy may be non-blocking
        self._examine(call, _non_finite(call, self._note))

    def _queue(self, call: Call, device: int) -> None:
        handle = torch._C._cuda_getCurrentRawStream(device)
        batch = self._open
        if batch is None or batch.handle != handle or batch.device != device:
            self._advance()
            batch = self._open = _Batch(device, handle, self._pool)
            if device not in self._most_bytes:
                self._most_bytes[device] = torch.cuda.get_device_properties(device).total_memory * _SHARE_OF_MEMORY
        if call.place[-1] and not call.written:
            # In backward, autograd adopts a gradient that nobody else holds, and would copy one that we held.
            call.outputs = list(map(Tensor.detach, call.outputs))
        batch.add(call)
        if len(batch.calls) >= _MOST_CALLS or batch.size >= self._most_bytes[device]:
            self._advance()

    def _advance(self) -> None:
        """Launch the check of the open batch, and read the answer to the one before."""
        if self._open is not None:
            batch, self._open = self._open, None
            earlier, self._launched = self._launched, batch
            batch.launch()
            self._resolve(earlier)

    def _resolve(self, batch: _Batch | None) -> None:
        if batch is not None:
            peaks = batch.peaks()
            suspects = {output for output, value in peaks.items() if not math.isfinite(value)}
            for call in batch.calls:
                self._note(call, peaks.get(id(call.outputs[0]), 0))
                self._examine(call, suspects)

    def settle(self) -> None:
        self._advance()
        batch, self._launched = self._launched, None
        self._resolve(batch)

"""Keep the latest index tensors of a GPU's operators, since its memory cannot be read once a kernel has faulted.

Each tensor is copied to a ring of pinned memory just ahead of its operator, on the same stream, and nothing waits for
the copy or looks at it unless a kernel faults. The hooks are dispatcher kernels, just above the device's own: they see
`table[ids]` as well as `F.embedding`, and tracing, scripting and compiling do not see them.
"""

import ctypes
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from time import time_ns
from types import CodeType, FrameType
from typing import Any

import torch
from torch import Tensor

from ..base.failure import BadIndex
from ..base.forks import never_free
from ..base.frames import Spot, as_line, hide_frame, innermost
from ..base.journal import Journal
from ..base.safe_hooks import _never_compile, note_failure
from ..base.values import has_memory
from ..training.loop import Training
from .budget import Budget
from .lookups import INDEX_TYPES, OPERATORS, Lookup, first_bad, limit_of, widen_range

_RING_WORDS = 1 << 20  # of 8 bytes
_MOST_COPIED = 1 << 17  # elements; of a larger tensor only the least and the greatest are kept
_MOST_CALLS = 1024  # the host is never more launches than this ahead of the device
_PENDING = 0x5EA7BEEF5EA7BEEF  # in a slot's first word until the copy arrives
_FRAMES_TO_FORWARD = 16
_DISPATCH_NANOSECONDS, _COPY_NANOSECONDS = (
    5000,
    5000,
)  # what our own clock does not see: the call, and the device's time
_LONGEST_NANOSECONDS = 100_000  # any longer is a wait for the GIL or for room in the queue, and not our work
_BUS_BYTES_A_NANOSECOND, _DEVICE_BYTES_A_NANOSECOND = 20, 1000


class Kept:
    """What is kept of one `Lookup`. It holds none of the program's tensors."""

    __slots__ = (
        "argument", "began", "copy", "dimension", "ended", "forward", "ignored", "indices", "is_whole", "offset",
        "operator", "spots", "step", "table", "wraps",
    )  # fmt: skip
    operator: str
    argument: str
    indices: tuple[int, torch.Size]  # the address and the shape
    table: tuple[int, torch.Size]
    dimension: int
    wraps: bool
    ignored: int | None
    copy: Tensor
    is_whole: bool
    offset: int  # in words, as if the ring never wrapped
    spots: tuple[Spot | None, Spot | None]
    forward: CodeType | None
    step: int
    began: int
    ended: int


class _ThreadState(threading.local):
    inside = False  # an embedding calls index_select


class DeviceIndices:
    def __init__(self, journal: Journal, training: Training, budget: Budget, device_type: str = "cuda") -> None:
        self._journal, self._training, self._budget, self._device_type = journal, training, budget, device_type
        self._thread = _ThreadState()
        self._kept: deque[Kept] = deque(maxlen=_MOST_CALLS)
        self.unkept: deque[Kept] = deque(maxlen=_MOST_CALLS)  # calls that stand for others whose values are not kept
        self._rings: dict[torch.dtype, Tensor] = {}
        self._words: Any = None
        self._used = 0
        self._marks: deque[tuple[int, int]] = deque(maxlen=_MOST_CALLS)  # the offset and the time

    def install(self) -> None:
        # Without get_kernel, which came in PyTorch 2.9, a hook that costs too much could not be removed safely.
        for name in OPERATORS if hasattr(torch.library, "get_kernel") else ():
            packet, _, overload = name.partition(".")
            if not torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::{name}", "BackendSelect"):
                self._hook(name, getattr(getattr(torch.ops.aten, packet), overload or "default"))

    def _hook(self, name: str, operator: Any) -> None:
        library = never_free(torch.library.Library("aten", "IMPL"))
        below = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.BackendSelect)
        redispatch, lookups, thread, charge = (
            operator._handle.redispatch_boxed,
            OPERATORS[name],
            self._thread,
            self._budget.charge,
        )

        def kernel(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
            began, was_inside, thread.inside = time_ns(), thread.inside, True
            kept, cost = ([], 0) if was_inside else self._keep_as_own_work(name, lookups, args)
            cost += min(time_ns() - began, _LONGEST_NANOSECONDS) + _DISPATCH_NANOSECONDS
            try:
                return redispatch(keys & below, *args, **kwargs)
            except BaseException as error:
                hide_frame(error)
                raise
            finally:
                thread.inside = was_inside
                for each in kept:
                    each.ended = time_ns()
                charge(name, cost, retire)

        def retire() -> None:
            never_free(torch.library.get_kernel(operator, "BackendSelect"))  # it is running, maybe in several threads
            library._destroy()
            self.unkept += {each.spots: each for each in list(self._kept) if each.operator == name}.values()

        _never_compile(kernel)
        library.impl(operator, kernel, "BackendSelect", with_keyset=True)

    def _keep_as_own_work(
        self, name: str, lookups: Callable[[Sequence[Any]], Iterator[Lookup]], args: Sequence[Any]
    ) -> tuple[list[Kept], int]:
        """Return what was kept, and the time that the device will need for it."""
        try:
            with torch._C.DisableTorchFunction():
                if not has_memory(args[0]) or args[0].device.type != self._device_type or self._journal.device_failed:
                    return [], 0
                valid = [each for each in lookups(args) if _is_valid(each)]
                if args[0].is_cuda and torch._C._cuda_isCurrentStreamCapturing():  # a copy would join the graph
                    self.unkept += (self._describe(name, each) for each in valid)
                    return [], 0
                kept = [self._keep(name, each) for each in valid]
                return kept, sum(map(_device_time, kept))
        except Exception as error:
            note_failure(self._journal, "the indices of operators", error)
            return [], 0

    def _describe(self, operator: str, lookup: Lookup) -> Kept:
        kept, indices, frame = Kept(), lookup.indices, sys._getframe()
        kept.operator, kept.argument, kept.dimension = operator, lookup.argument, lookup.dimension
        kept.wraps, kept.ignored = lookup.wraps, lookup.ignored
        kept.indices, kept.table = (indices.data_ptr(), indices.shape), (lookup.table.data_ptr(), lookup.table.shape)
        kept.spots, kept.forward, kept.step = innermost(frame), _forward_of(frame), self._training.step
        return kept

    def _keep(self, operator: str, lookup: Lookup) -> Kept:
        kept, indices = self._describe(operator, lookup), lookup.indices
        if 0 in (strides := indices.stride()):  # an expanded tensor repeats its values
            indices = indices.as_strided([n if s else 1 for n, s in zip(indices.shape, strides, strict=True)], strides)
        kept.is_whole = indices.numel() <= _MOST_COPIED
        if not kept.is_whole:
            indices = torch.stack(torch.aminmax(indices))
        kept.offset, slot = self._take(indices.numel(), indices.dtype)
        kept.copy = slot.view(indices.shape).copy_(indices, True)
        kept.began, kept.ended = time_ns(), 0
        self._kept.append(kept)
        return kept

    def _take(self, count: int, dtype: torch.dtype) -> tuple[int, Tensor]:
        if not self._rings:
            with torch.inference_mode(False):
                ring = torch.empty(_RING_WORDS, dtype=torch.int64, device="cpu", pin_memory=self._device_type == "cuda")
                self._words = (ctypes.c_int64 * _RING_WORDS).from_address(ring.data_ptr())
                self._rings = never_free({torch.int64: ring, torch.int32: ring.view(torch.int32)})
        offset = self._used
        if offset % _RING_WORDS + count > _RING_WORDS:
            offset += -offset % _RING_WORDS
        self._used, start = offset + count, offset % _RING_WORDS
        self._words[start] = _PENDING
        start *= 8 // dtype.itemsize
        return offset, self._rings[dtype][start : start + count]

    def mark(self, value: Tensor) -> None:
        """Copy one element, so that its arrival shows how far the device got."""
        if value.device.type == self._device_type:
            offset, slot = self._take(1, torch.int64)
            slot.view(value.dtype)[0].copy_(value.reshape(()), True)
            self._marks.append((offset, time_ns()))

    def progress(self) -> tuple[int | None, int | None]:
        """Return the times of the last mark that arrived, and of the first that did not."""
        marks = [(time, self._has_arrived(at)) for at, time in list(self._marks) if self._used - at <= _RING_WORDS]
        reached = max((time for time, has_arrived in marks if has_arrived), default=None)
        return reached, min((time for time, _ in marks if time > (reached or 0)), default=None)

    def _has_arrived(self, offset: int) -> bool:
        return self._used - offset <= _RING_WORDS and bool(self._words[offset % _RING_WORDS] != _PENDING)

    def first_bad(self, calls: int = _MOST_CALLS) -> tuple[BadIndex, Kept] | None:
        """Find the earliest bad index among the copies that arrived before the device stopped."""
        arrived = [kept for kept in list(self._kept)[-calls:] if self._has_arrived(kept.offset)]
        for kept in arrived:
            limit = limit_of(kept.table[1], kept.dimension)
            if found := first_bad(
                public_name(kept.operator), kept.argument, kept.copy, limit, kept.wraps, kept.ignored
            ):
                for other in arrived:
                    if other is not kept and _purpose(other) == _purpose(kept):
                        widen_range(found, other.copy, other.ignored)
                return _completed(found, kept), kept
        return None


def _is_valid(lookup: Lookup) -> bool:
    """The operator itself refuses the rest, with a clear message."""
    rank = lookup.table.dim() or 1
    is_index = lookup.indices.dtype in INDEX_TYPES and has_memory(lookup.indices) and lookup.indices.numel() > 0
    return is_index and -rank <= lookup.dimension < rank


def _purpose(kept: Kept) -> object:
    """Return what is equal for the calls of one lookup at different steps. A loss has new logits at each."""
    address, shape = kept.table
    return kept.operator, kept.spots, limit_of(shape, kept.dimension), kept.argument == "target" or address


def _device_time(kept: Kept) -> int:
    scanned = 0 if kept.is_whole else 8 * kept.indices[1].numel()
    return _COPY_NANOSECONDS + kept.copy.nbytes // _BUS_BYTES_A_NANOSECOND + scanned // _DEVICE_BYTES_A_NANOSECOND


def _forward_of(frame: FrameType | None) -> CodeType | None:
    for _ in range(_FRAMES_TO_FORWARD):
        if frame is None or frame.f_code.co_name == "forward":
            return frame and frame.f_code
        frame = frame.f_back
    return None


def public_name(operator: str) -> str:
    """`nll_loss_forward` is `nll_loss` to its caller, and `_index_put_impl_` is `index_put`."""
    name = operator.partition(".")[0].strip("_").partition("_forward")[0]
    return "aten." + name.removesuffix("_impl").removesuffix("2d")


def _completed(found: BadIndex, kept: Kept) -> BadIndex:
    found.shape, found.table_shape = list(kept.indices[1]), list(kept.table[1])
    found.dimension = kept.dimension % max(len(kept.table[1]), 1)
    user, library = kept.spots
    found.line, found.library = as_line(user or library), as_line(library if user else None)
    found.step, found.began, found.ended = kept.step, kept.began, kept.ended or time_ns()
    if not kept.is_whole:
        found.position, found.counts_up = None, False
    if not kept.is_whole or kept.copy.shape != kept.indices[1]:
        found.count = None
    return found

"""Remember which row of the trace describes each live tensor, without keeping the tensor alive."""

import weakref
from collections import deque

from torch import Tensor

_WRITES_KEPT = 32


class Memory:
    """What a tensor and its views share."""

    __slots__ = ("changes", "exposed_at", "writers")

    def __init__(self) -> None:
        self.changes = 0
        self.writers: deque[int] | tuple[()] = ()  # the latest rows that were written into it
        self.exposed_at: int | None = None  # the row at which unobserved code was given its address

    def written(self, row: int | None) -> None:
        self.changes += 1
        if row is not None:
            self.writers = self.writers or deque(maxlen=_WRITES_KEPT)
            self.writers.append(row)


class Value:
    """What is known of one tensor."""

    __slots__ = (
        "changes",
        "gradient_of",
        "hash",
        "hooked",
        "memory",
        "name",
        "reference",
        "row",
        "unwritten",
        "version",
    )

    def __init__(self, tensor: Tensor, memory: Memory) -> None:
        self.reference = weakref.ref(tensor)
        self.memory = memory
        self.row: int | None = None
        self.version = self.changes = -1  # when `row` was written
        self.name: str | None = None  # of a parameter or a buffer
        self.gradient_of: Value | None = None
        self.hash: int | None = None  # if NumPy shares its memory
        self.hooked = False  # its gradient will be recorded
        self.unwritten = False  # it came from `empty`, and no operator has filled all of it

    def describe(self, tensor: Tensor, row: int | None) -> None:
        self.row, self.changes, self.hooked, self.unwritten = row, self.memory.changes, False, False
        self.hash = None
        self.version = 0 if tensor.is_inference() else tensor._version

    def is_current(self, tensor: Tensor) -> bool:
        return self.changes == self.memory.changes and self.version == (0 if tensor.is_inference() else tensor._version)


class Values:
    def __init__(self) -> None:
        self._values: dict[int, Value] = {}

    def of(self, tensor: Tensor, memory: Memory | None = None) -> Value:
        value = self._values.get(id(tensor))
        if value is None or value.reference() is not tensor:
            value = self._values[id(tensor)] = Value(tensor, memory or Memory())
        return value

    def drop(self, *tensors: object) -> None:
        """Let go of the weak references, which torch.utils.swap_tensors refuses."""
        for tensor in tensors:
            if value := self._values.pop(id(tensor), None):
                value.reference = weakref.ref(Tensor)  # type: ignore[arg-type]

    def outdate(self) -> None:
        for value in self._values.values():
            value.row, value.changes, value.memory.writers = None, -1, ()

    def sweep(self) -> None:
        self._values = {key: value for key, value in self._values.items() if value.reference() is not None}

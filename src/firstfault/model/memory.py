"""Who held a device's memory when it ran out. Sizes are in bytes."""

from msgspec import Struct

from firstfault.model.cause import Word
from firstfault.model.fault import Location


class MemoryKind(Word):
    GROWTH = "growth"  # something is kept at every step
    FRAGMENTATION = "fragmentation"  # enough is reserved and unused, but in pieces
    ONE_REQUEST = "one-request"  # the request alone is most of the device, or more
    OTHER_PROCESS = "other-process"
    TOO_BIG = "too-big"  # the model and its batch do not fit


class MemoryHolder(Struct, kw_only=True):
    bytes: int
    allocated_from: Location | None = None  # the line for which most of it was taken from the driver
    held_by: str | None = None  # the path that keeps it alive, such as `history[...]`
    in_graph: int = 0  # of those bytes, what autograd saved for a backward pass


class MemoryAtStep(Struct):
    step: int
    allocated: int
    reserved: int


class Memory(Struct, kw_only=True):
    kind: MemoryKind
    holders: list[MemoryHolder] = []  # the largest first
    requested: int | None = None
    capacity: int | None = None  # of the device, or the share of it that the program allowed itself
    by_step: list[MemoryAtStep] = []  # as each step ended; an even sample of a long run

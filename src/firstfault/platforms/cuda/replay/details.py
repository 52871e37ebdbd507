"""The CUDA-specific fields of a capsule's manifest. script.py reads the same names."""

from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from firstfault.capsules.format import MANIFEST, Capsule
from firstfault.model.errors import as_input_error

Size = Annotated[int, Meta(ge=0, lt=1 << 32)]


class Placement(Struct, kw_only=True):
    was_at: Annotated[int, Meta(ge=0, lt=1 << 62)]  # its address in its program
    variable: str | None = None  # its symbol, if it is a variable of the module
    holds_pointers: bool = False
    freed: bool = False  # the replay leaves its address unmapped
    may_be_pool: bool = False  # a framework may have cut it into tensors, whose bounds are not known


class Details(Struct, kw_only=True):
    symbol: str
    image: str  # the file of the fat binary, cubin or PTX
    device: Size = 0
    parameters: Annotated[str, Meta(pattern="^([0-9a-f]{2})*$")]
    layout: list[tuple[Size, Size]]  # each parameter's offset and size
    shared_bytes: Size = 0  # dynamic
    static_shared_bytes: Size = 0
    stack_bytes: Size = 0
    cooperative: bool = False
    cluster: tuple[Size, Size, Size] = (0, 0, 0)
    pointers_are_plain: bool = True  # each is a whole argument, and none is inside a structure or a buffer
    places: dict[str, Placement] = {}  # by buffer

    @property
    def uses_shared_memory(self) -> bool:
        return bool(self.shared_bytes or self.static_shared_bytes)


def details_of(capsule: Capsule) -> Details:
    with as_input_error(f"{capsule.path / MANIFEST} is damaged", ValueError):
        details = msgspec.convert(capsule.details, Details)
        if (
            details.places.keys() != {buffer.name for buffer in capsule.buffers}
            or not capsule.grid
            or not capsule.block
        ):
            raise ValueError("its sizes or its buffers' addresses are missing")
        if any(2 * (offset + size) > len(details.parameters) for offset, size in details.layout):
            raise ValueError("its arguments are cut off")
    capsule.file(details.image)
    return details

"""Check each tensor against its allocated size, the graph, the kernel's build and the live allocations."""

from collections.abc import Iterator

from msgspec.structs import replace

from firstfault.model.fault import Buffer
from firstfault.model.wording import counted
from firstfault.platforms.ascend.analysis.inquiry import RUN_LOG, Inquiry
from firstfault.platforms.ascend.files.tensor import Tensor
from firstfault.platforms.ascend.log_parsing.allocations import Allocations

_ARGUMENT_ORDER = ("input", "output", "workspace")
_ANY_RANK = (-2,)
_MOST_ROWS = 24


def run(inquiry: Inquiry) -> None:
    tensors = list(by_argument(inquiry).values())
    node = inquiry.bundle.node(inquiry.incident.node)
    in_graph = node[1].tensors if node else []
    problems = [
        *_too_small(tensors, "was given"),
        *_too_small(in_graph, "has, in the graph,"),
        *_disagreements(tensors, in_graph, "the graph has"),
        *_disagreements(tensors, inquiry.meta.tensors() if inquiry.meta else [], "the kernel was built for"),
        *(f"{tensor.label} is a null pointer" for tensor in tensors if tensor.address == 0 and _extent(tensor)),
    ]
    if allocations := inquiry.incident.allocations:
        problems += [problem for tensor in tensors if (problem := _outside(inquiry, tensor, allocations))]
    if tensors:
        agreed = "" if problems else ", ".join(_compared_with(inquiry, tensors, in_graph))
        inquiry.note("tensors", f"as launched; they agree with {agreed}" if agreed else "as launched", _rows(tensors))
    elif in_graph:
        inquiry.note("tensors", "as the graph has them", _rows(in_graph))
    for problem in problems:
        inquiry.infer("tensor", problem)
    _say_what_is_lacking(inquiry, tensors, in_graph)


def by_argument(inquiry: Inquiry) -> dict[int, Tensor]:
    """The task's tensors by their place among its arguments, at the addresses that the kernel was given."""
    incident = inquiry.incident
    described: list[Tensor] = list(incident.tensors.values())
    if not described and not incident.loaded and inquiry.dump:
        described = list(inquiry.dump.having(*_ARGUMENT_ORDER))
    if not described:
        return incident.loaded
    words = incident.before if any(incident.before.values()) else {}
    placed: dict[int, Tensor] = {}
    position = inquiry.incident.first_argument
    for tensor in sorted(described, key=lambda tensor: (_ARGUMENT_ORDER.index(tensor.role), tensor.index)):
        # The log skips inputs that travel inside the arguments, and may give an input's address on the host.
        given = (at for at, word in (words or incident.after).items() if at >= position and word == tensor.address)
        position = next(given, position) if tensor.address else position
        placed[position] = replace(tensor, address=words.get(position, tensor.address))
        position += 1
    return placed


def _extent(tensor: Tensor) -> int | None:
    return tensor.size if tensor.needed is None else tensor.needed


def _rows(tensors: list[Tensor]) -> list[str]:
    more = [f"and {len(tensors) - _MOST_ROWS:,} more"] if len(tensors) > _MOST_ROWS else []
    return [*map(_row, tensors[:_MOST_ROWS]), *more]


def _row(tensor: Tensor) -> str:
    size = tensor.needed if tensor.size is None else tensor.size
    cells = [f"{tensor.label:<11}", tensor.described, "" if size is None else counted(size, "byte")]
    if tensor.address is not None:
        cells.append(f"at {tensor.address:#x}" + (f" to {tensor.address + size:#x}" if size else ""))
    return "  ".join(filter(None, cells))


def _too_small(tensors: list[Tensor], has: str) -> Iterator[str]:
    for tensor in tensors:
        if tensor.needed and tensor.size and tensor.size < tensor.needed:
            needed = counted(tensor.needed, "byte")
            yield f"{tensor.label}, {tensor.described}, needs {needed} but {has} {tensor.size:,}"


def _disagreements(tensors: list[Tensor], expected: list[Tensor], says: str) -> Iterator[str]:
    others = {tensor.label: tensor for tensor in expected}
    for tensor in tensors:
        other = others.get(tensor.label)
        if other and not (
            _agree(tensor.dtype, other.dtype) and _agree(tensor.layout, other.layout) and _fits(tensor, other)
        ):
            yield f"{tensor.label} is {tensor.described}, but {says} {other.described}"


def _agree(one: str | None, other: str | None) -> bool:
    """ND is no layout in particular."""
    return one == other or one in (None, "ND") or other in (None, "ND")


def _fits(tensor: Tensor, expected: Tensor) -> bool:
    shape, pattern = tensor.shape, expected.shape
    if shape is None or pattern is None or _ANY_RANK in (shape, pattern) or {shape, pattern} == {(), (1,)}:
        return True
    return len(shape) == len(pattern) and all(a == b or min(a, b) < 0 for a, b in zip(shape, pattern, strict=True))


def _outside(inquiry: Inquiry, tensor: Tensor, allocations: Allocations) -> str | None:
    address, extent = tensor.address, _extent(tensor)
    if not address or not extent:
        return None
    block = allocations.holding(address)
    if block is None:
        return f"{tensor.label}, at {address:#x}, is in no allocation that the log records"
    if not block.freed and address + extent <= block.end:
        return None
    first_bad = address - block.start if block.freed else block.size
    buffer = Buffer(name=tensor.label, size=block.size, offset=first_bad, freed=block.freed)
    inquiry.fault.buffer = inquiry.fault.buffer or buffer
    allocation = f"an allocation of {counted(block.size, 'byte')} at {block.start:#x}"
    if block.freed:
        return f"{tensor.label} is in {allocation} that was freed before the fault"
    return f"{tensor.label} ends {counted(address + extent - block.end, 'byte')} past {allocation}"


def _compared_with(inquiry: Inquiry, tensors: list[Tensor], in_graph: list[Tensor]) -> list[str]:
    shaped = any(tensor.shape is not None for tensor in tensors)
    checks = {
        "their sizes": any(tensor.needed and tensor.size for tensor in tensors),
        "the graph": shaped and in_graph,
        "the kernel's build": shaped and inquiry.meta and inquiry.meta.tensors(),
        "the live allocations": tensors and inquiry.incident.allocations,
    }
    return [name for name, was_made in checks.items() if was_made]


def _say_what_is_lacking(inquiry: Inquiry, tensors: list[Tensor], in_graph: list[Tensor]) -> None:
    if not any(tensor.shape is not None for tensor in tensors):
        inquiry.lacks("the tensors' shapes" if tensors else "the tensors", RUN_LOG)
    if not inquiry.incident.allocations:
        inquiry.lacks("live allocations", "give a plog made with ASCEND_GLOBAL_LOG_LEVEL=1")
    if inquiry.incident.node and not in_graph and not (inquiry.incident.node_type or "").startswith("aclnn"):
        inquiry.lacks("the node in its graph", "give the whole ge_proto_*_Build.txt of a run with DUMP_GE_GRAPH=2")

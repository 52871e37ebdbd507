"""Check the failing CCE call's offsets, mask and burst lengths against its buffers."""

from firstfault.model.fault import Buffer
from firstfault.model.wording import counted
from firstfault.platforms.ascend.aicore.registers import unit_info
from firstfault.platforms.ascend.analysis import tensors
from firstfault.platforms.ascend.analysis.inquiry import Inquiry
from firstfault.platforms.ascend.files.cce import Call, Pointer, Source

_BLOCK = 32  # bytes: the unit of a burst and of a gap, and UB's alignment
# These take: destination, source, stream id, burst count, burst length, source gap, destination gap.
_BURST_COPIES = {"copy_gm_to_ubuf", "copy_ubuf_to_gm", "copy_ubuf_to_ubuf", "copy_gm_to_cbuf", "copy_ubuf_to_cbuf"}
_CAPACITIES = {"UB": "ub_size", "L1": "l1_size"}


def run(inquiry: Inquiry, source: Source) -> None:
    call = source.call()
    if call is None:
        return
    if "PIPE_ALL" in (source.text or ""):
        inquiry.infer("flags", "the core stopped at a full barrier, as when a set_flag and a wait_flag do not pair up")
    elif call.name in _BURST_COPIES and len(call.operands) >= 7:
        _check_copy(inquiry, call)
    elif call.name.startswith("v"):
        _check_vector(inquiry, call, source.mask)


def _check_copy(inquiry: Inquiry, call: Call) -> None:
    bursts, length, source_gap, destination_gap = (n if isinstance(n, int) else None for n in call.operands[3:7])
    if bursts == 0 or length == 0:
        inquiry.infer("copy", f"{call.name} is given a burst {'count' if bursts == 0 else 'length'} of 0")
        return
    for verb, pointer, gap in (("writes", call.operands[0], destination_gap), ("reads", call.operands[1], source_gap)):
        if bursts is None or length is None or gap is None or not isinstance(pointer, Pointer):
            inquiry.lacks(f"what the copy {verb}", "its operands are not constants; print them in the kernel")
        else:
            _check_access(inquiry, verb, pointer, (bursts * length + (bursts - 1) * gap) * _BLOCK)


def _check_access(inquiry: Inquiry, verb: str, pointer: Pointer, reach: int) -> None:
    buffer = pointer.buffer
    start, capacity, room = _place(inquiry, pointer)
    if start is None:
        inquiry.lacks(f"what the copy {verb}", "its operands are not constants; print them in the kernel")
        return
    text = f"{verb} {counted(reach, 'byte')} of {buffer.name}, from byte {start:,} of {room}"
    if buffer.argument is None and start % _BLOCK:
        inquiry.infer("copy", f"{text}, which is not a multiple of {_BLOCK}")
    elif capacity is None:
        inquiry.note("copy", f"{text}, whose size the files do not give")
    elif start < 0 or start + reach > capacity:
        outside = "before its start" if start < 0 else f"{counted(start + reach - capacity, 'byte')} past its end"
        inquiry.infer("copy", f"{text} ({counted(capacity, 'byte')}): {outside}")
        first_bad = start if start < 0 else max(start, capacity)
        name = buffer.memory if buffer.argument is None else buffer.name
        inquiry.fault.buffer = inquiry.fault.buffer or Buffer(name=name, size=capacity, offset=first_bad)
    else:
        inquiry.note("copy", f"{text} ({counted(capacity, 'byte')}): within it")


def _place(inquiry: Inquiry, pointer: Pointer) -> tuple[int | None, int | None, str]:
    """Where a pointer points, and the size and name of the memory that it points into."""
    buffer = pointer.buffer
    if buffer.argument is not None:
        tensor = tensors.by_argument(inquiry).get(buffer.argument)
        if tensor is None:
            return pointer.offset, None, f"argument {buffer.argument}"
        return pointer.offset, tensor.size or tensor.needed, tensor.label
    capacity = inquiry.meta.variable(_CAPACITIES.get(buffer.memory, "")) if inquiry.meta else None
    if buffer.address is not None and pointer.offset is not None:
        return buffer.address + pointer.offset, capacity, buffer.memory
    info = unit_info(inquiry.core, inquiry.error) if inquiry.core and inquiry.error else None
    return (info.address if info and info.unit == "MTE" else None), capacity, f"{buffer.memory}, by the MTE register"


def _check_vector(inquiry: Inquiry, call: Call, mask: Call | None) -> None:
    if mask and mask.operands and all(operand == 0 for operand in mask.operands):
        inquiry.infer("mask", f"the last set_vector_mask above {call.name} clears every bit")
    for pointer in call.operands:
        if not isinstance(pointer, Pointer) or pointer.offset is None or pointer.buffer.address is None:
            continue
        start, capacity, room = _place(inquiry, pointer)
        text = f"{call.name} takes {pointer.buffer.name} at byte {start:,} of {room}"
        if start is not None and start % _BLOCK:
            inquiry.infer("operand", f"{text}, which is not a multiple of {_BLOCK}")
        elif start is not None and capacity is not None and not 0 <= start < capacity:
            inquiry.infer("operand", f"{text}, which has {counted(capacity, 'byte')}")

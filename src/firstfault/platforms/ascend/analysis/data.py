"""Check the failed task's dump, and the unified buffer (UB) that the black box saved, for bad values."""

from firstfault.model.cause import Cause
from firstfault.platforms.ascend.aicore.errors import masked_arithmetic
from firstfault.platforms.ascend.analysis import tensors
from firstfault.platforms.ascend.analysis.inquiry import Inquiry

_DUMP = "give the dump in extra-info/data-dump of a run with ASCEND_DUMP_SCENE=aic_err_norm_dump"
_LONGEST_MESSAGE = 10  # lines


def run(inquiry: Inquiry) -> None:
    _describe_dump(inquiry)
    _check_ub(inquiry)
    if not any(name.is_overflow_record for name in inquiry.bundle.dumps.values()):
        supply = 'turn on overflow detection with "dump_debug": "on" in acl.json'
        if inquiry.core and masked_arithmetic(inquiry.core) and inquiry.fault.cause is not Cause.NON_FINITE:
            supply += ", or unmask the interrupt: 'aic error mask' keeps Inf and NaN from stopping a core"
        inquiry.lacks("an earlier overflow", supply)


def dump_supply(inquiry: Inquiry) -> str:
    if inquiry.dump_path:
        return f"copy {inquiry.dump_path.name} again"
    name = (inquiry.incident.dump_file or "").rpartition("/")[2]
    return f"give {name}, which the run wrote in extra-info/data-dump" if name else _DUMP


def _describe_dump(inquiry: Inquiry) -> None:
    dump = inquiry.dump
    if dump is None:
        inquiry.lacks("the tensors' values", dump_supply(inquiry))
        return
    from firstfault.platforms.ascend.analysis import values

    built_for = {tensor.label: tensor.dtype for tensor in inquiry.meta.tensors()} if inquiry.meta else {}
    rows, bad_inputs = [], []
    for tensor in dump.having("input", "output"):
        tensor.dtype = tensor.dtype or built_for.get(tensor.label)
        found = values.summary(tensor)
        rows.append(f"{tensor.label:<11}  {tensor.described}  {found or 'cannot be read as numbers'}")
        if found and found.bad and tensor.role == "input" and not found.only_minus_infinity:
            bad_inputs.append(tensor.label)
    inquiry.note("dump", inquiry.bundle.name(dump.path), rows + dump.message.splitlines()[:_LONGEST_MESSAGE])
    if bad_inputs:
        inquiry.infer("bad input", f"Inf or NaN was already in {', '.join(bad_inputs)}, so it was made upstream")
    for tensor, found in values.on_chip(dump):
        if found.bad:
            inquiry.infer("on-chip data", f"{tensor.label}, read as {values.working_type(dump)}: {found}")


def _check_ub(inquiry: Inquiry) -> None:
    box = inquiry.incident.black_box
    if box is None or not any(state.ub for state in box.cores):
        return
    from firstfault.platforms.ascend.analysis import values

    node = inquiry.bundle.node(inquiry.incident.node)
    described = [*tensors.by_argument(inquiry).values(), *(node[1].tensors if node else [])]
    known = [tensor.dtype for tensor in described if tensor.dtype]
    dtype = next((name for name in known if values.is_float(name)), None if known else "float16")
    if dtype is None:
        return
    for state in box.cores:
        if found := values.first_in_words(state.ub, dtype):
            inquiry.infer(
                "UB", f"read as {dtype}, the first Inf or NaN of core {state.core} is {found[1]} at {found[0]:#x}"
            )
            return
    inquiry.note("UB", f"read as {dtype}, it holds no Inf or NaN")

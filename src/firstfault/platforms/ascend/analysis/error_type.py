"""Set the cause and headline from the error type and the failing unit's register."""

import re

from firstfault.model.cause import Cause, Certainty
from firstfault.model.fault import Step
from firstfault.platforms.ascend.aicore.errors import ErrorType, error_types
from firstfault.platforms.ascend.aicore.registers import unit_info
from firstfault.platforms.ascend.aicore.report import CoreReport, Generation
from firstfault.platforms.ascend.analysis.inquiry import DEBUG_LOG, Inquiry
from firstfault.platforms.ascend.kinds import NpuKind

_HASH = re.compile(r"_[0-9a-f]{16,}.*")
_TIMEOUTS = {0x25, 0x30, 507014, 507034}
_BOUNDS_TRAPS = {507042: "read", 507043: "wrote", 507044: "read", 507045: "wrote"}
_REMOTE = 507057
_BUS_ERRORS = ("biu_rdwr_resp", "ccu_bus_err")
_ADVICE = {
    Cause.ILLEGAL_ADDRESS: "Check the operator's shapes, indices and tiling against its buffers. Rebuilding with "
    "op_debug_config=oom, or running under mssanitizer, names the access.",
    Cause.MISALIGNED_ADDRESS: "Align each UB operand to 32 bytes, and each device address to its element.",
    Cause.ILLEGAL_INSTRUCTION: "Check that the kernel was built for this chip, that its UB operands are aligned to 32 "
    "bytes, and that no tail block has a size of zero.",
    Cause.DEVICE_ASSERT: "Print the operator's inputs just before it runs; ASCEND_LAUNCH_BLOCKING=1 makes the "
    "traceback point at it.",
    Cause.DATA_RACE: "Check that each buffer passed between two pipes has a matching set_flag and wait_flag.",
    Cause.NON_FINITE: "Dump the operator's inputs, and follow any Inf, NaN or zero divisor to the node that made it.",
    Cause.KERNEL_TIMEOUT: "Look for a wait_flag or a cross-core barrier that some core never reaches, or, in a fused "
    "communication operator, a peer that stopped first.",
    Cause.MEMORY_HARDWARE: "Run `ascend-dmi --dg` on this device. If the error returns there with other kernels, "
    "take the card out of service.",
    Cause.UNKNOWN_DEVICE_ERROR: "Give the whole debug plog, where a failed assertion is printed seconds after the "
    "core's line. If there is none, run the operator under mssanitizer.",
}


def run(inquiry: Inquiry) -> None:
    fault, core = inquiry.fault, inquiry.core
    fault.cause, fault.certainty, happened = _diagnosis(inquiry)
    fault.summary = f"{_subject(inquiry)} {happened}"
    inquiry.event.next_steps = [Step(_ADVICE[fault.cause])]
    if assertion := inquiry.incident.assertion:
        fault.source = assertion.source
        inquiry.note("assertion", f"`{assertion.condition}` is false")
    if core is None:
        inquiry.lacks("the error type and the pc", DEBUG_LOG)
        return
    fault.code = _code(core)
    _describe_errors(inquiry, core)
    if inquiry.error and any(name in inquiry.error.name for name in _BUS_ERRORS):
        _describe_bus_error(inquiry)


def _diagnosis(inquiry: Inquiry) -> tuple[Cause, Certainty, str]:
    error, assertion, codes = inquiry.error, inquiry.incident.assertion, inquiry.incident.return_codes
    if assertion and not (error and error.cause is Cause.MEMORY_HARDWARE):
        return (
            Cause.DEVICE_ASSERT,
            Certainty.OBSERVED,
            f"failed an assertion: {assertion.message or assertion.condition}",
        )
    if error and inquiry.incident.atomic_overflow and error.name == "mte_biu_rdwr_resp":
        return Cause.NON_FINITE, Certainty.INFERRED, "overflowed in an atomic add, which the bus reports as an error"
    if error:
        return error.cause, Certainty.OBSERVED, error.meaning
    if trap := codes & _BOUNDS_TRAPS.keys():
        return Cause.ILLEGAL_ADDRESS, Certainty.OBSERVED, f"{_BOUNDS_TRAPS[min(trap)]} outside a tensor"
    if codes & _TIMEOUTS:
        return Cause.KERNEL_TIMEOUT, Certainty.OBSERVED, "ran past its time limit and was stopped"
    core = inquiry.core
    whole = core is not None and (core.words is not None or core.generation is not Generation.SECOND)
    unexplained = "was stopped by a trap or a timeout" if whole else "failed"
    return Cause.UNKNOWN_DEVICE_ERROR, Certainty.OBSERVED, f"{unexplained}, and the log does not say why"


def _subject(inquiry: Inquiry) -> str:
    incident = inquiry.incident
    return inquiry.fault.operator or _HASH.sub("", incident.kernel or "") or "an AI Core kernel"


def _code(core: CoreReport) -> str:
    if core.words and any(core.words[1:]):
        return "({:#x}, {:#x}, {:#x})".format(*core.words)
    return core.code


def _describe_errors(inquiry: Inquiry, core: CoreReport) -> None:
    seen: dict[ErrorType, CoreReport] = {}
    for each in (core, *inquiry.incident.cores):
        for error in error_types(each):
            seen.setdefault(error, each)
    if not seen and core.generation is Generation.SECOND and core.words is None:
        inquiry.lacks("error bits 64 to 175", "include the line that begins 'The extend info'")
    elif not seen:
        inquiry.note("error", "no error bit is set, as after a trap or a timeout")
    decoded = set()
    for error, each in seen.items():
        kind = "error" if each.generation is Generation.THIRD else "bit"
        where = "" if each is core else f" on core {each.core}"
        meaning = "" if inquiry.fault.summary.endswith(error.meaning) else f": it {error.meaning}"
        inquiry.note("error", f"{kind} {error.number}, {error.name}{where}{meaning}")
        if (info := unit_info(each, error)) and (info.unit, *info.details) not in decoded:
            decoded.add((info.unit, *info.details))
            inquiry.note("register", ", ".join([f"{info.unit} error info {info.value:#x}", *info.details]))


def _describe_bus_error(inquiry: Inquiry) -> None:
    if _REMOTE in inquiry.incident.return_codes:
        inquiry.event.rule_kinds |= {NpuKind.REMOTE}
        inquiry.infer(
            "peer", "code 507057 suspects another device: reading the memory of a dead peer fails this way too"
        )
        inquiry.event.next_steps.insert(0, Step("Give the logs of every rank, in case one of them failed earlier."))

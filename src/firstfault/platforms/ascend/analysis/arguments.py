"""Check the task's argument words, its tiling data, and the registers in the black box."""

import struct
import textwrap

from firstfault.model.fault import Argument, Launch
from firstfault.model.wording import counted
from firstfault.platforms.ascend.analysis import tensors
from firstfault.platforms.ascend.analysis.inquiry import DEVICE_LOGS, RUN_LOG, Inquiry

_MOST_WORDS = 8
_TILING_SHOWN = 96  # bytes
_TILING_VIEWS = {"int32": "i", "int64": "q", "float16": "e"}
_WIDTH = 100


def run(inquiry: Inquiry) -> None:
    _compare_words(inquiry)
    _show_tiling(inquiry)
    _show_black_box(inquiry)
    incident = inquiry.incident
    if incident.dump_failure:
        inquiry.infer(
            "pointer", f"an argument is probably not a valid address: the dump says '{incident.dump_failure}'"
        )
    if incident.cleared is False and inquiry.meta and inquiry.meta.needs_clearing:
        inquiry.infer(
            "clearing", "the kernel adds into memory that must be zeroed first, and the log shows no such task"
        )


def tiling(inquiry: Inquiry) -> bytes:
    if inquiry.dump and (dumped := inquiry.dump.having("tiling")):
        return dumped[0].raw().tobytes()
    return inquiry.incident.tiling


def _compare_words(inquiry: Inquiry) -> None:
    incident, placed = inquiry.incident, tensors.by_argument(inquiry)
    before = incident.before if any(incident.before.values()) else {}
    count = len(inquiry.meta.parameters) + incident.first_argument if inquiry.meta else max(placed, default=-1) + 1
    words = before or incident.after
    positions = [at for at in sorted(words) if at < (count or _MOST_WORDS)]
    if positions:
        launch = inquiry.fault.launch = inquiry.fault.launch or Launch()
        launch.arguments = [
            Argument(index=at, value=hex(words[at]), name=placed[at].label if at in placed else None)
            for at in positions
        ]
    rows = [
        f"{moment:<7}" + " ".join(hex(values[at]) for at in positions[:_MOST_WORDS] if at in values)
        for moment, values in (("before", before), ("after", incident.after))
        if values
    ]
    changed = [str(at) for at in positions if before and incident.after.get(at, before[at]) != before[at]]
    if not before or not incident.after:
        inquiry.lacks("overwritten arguments", RUN_LOG)
        text = counted(len(words), "word")
    elif changed:
        text = f"changed while the task ran, at word {', '.join(changed)}: a stray write is one way that happens"
    else:
        text = "the same before and after the task"
    if rows:
        inquiry.note("arguments", text, rows)


def _show_tiling(inquiry: Inquiry) -> None:
    data = tiling(inquiry)
    if not data:
        return
    rows = []
    for name, code in _TILING_VIEWS.items():
        shown = data[:_TILING_SHOWN]
        values = struct.unpack_from(f"<{len(shown) // struct.calcsize(code)}{code}", shown)
        words = " ".join(f"{value:.4g}" if code == "e" else str(value) for value in values)
        more = " ..." if len(data) > len(shown) else ""
        if values:
            rows.append(f"{name:<8}" + textwrap.shorten(words + more, _WIDTH - 8, placeholder=" ..."))
    # The log cuts a long line short, and says nothing of it.
    inquiry.note(
        "tiling", counted(len(data), "byte") + (" in the log" if data is inquiry.incident.tiling else ""), rows
    )


def _show_black_box(inquiry: Inquiry) -> None:
    box = inquiry.incident.black_box
    if box is None or not box.cores:
        inquiry.lacks("scalar registers and UB", DEVICE_LOGS)
        return
    state = next((state for state in box.cores if inquiry.core and state.core == inquiry.core.core), box.cores[0])
    scalars = [f"{name}={value:#x}" for name, value in state.registers.items() if name[1:].isdecimal() and value]
    text = f"the scalar registers of core {state.core} that were not zero"
    inquiry.note("black box", text, textwrap.wrap(" ".join(scalars), _WIDTH), box.log)

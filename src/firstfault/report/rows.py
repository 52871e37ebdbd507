"""Build the labelled rows under a verdict's headline, which every report format shares."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from firstfault.model.cause import Certainty
from firstfault.model.fault import Fault, Location, Note
from firstfault.model.verdict import Verdict
from firstfault.model.wording import bare_kernel_name, triple

_LONGEST_KERNEL_NAME = 100
_LONGEST_LINE = 200


@dataclass(frozen=True)
class Row:
    label: str  # empty if it goes on from the row above
    text: str
    certainty: Certainty | None = None  # None for what was observed, or is no claim
    lines: Sequence[str] = ()  # shown verbatim
    command: str | None = None


def level(verdict: Verdict) -> str:
    """`fault[illegal-address]`, `clean`."""
    return f"fault[{verdict.fault.cause}]" if verdict.fault else str(verdict.outcome)


def pointers(fault: Fault) -> list[tuple[str, str]]:
    """The source line and the log's line, each as its place and its text."""
    return [(short(place), _clipped((place.text or "").strip())) for place in (fault.source, fault.log) if place]


def whereabouts(fault: Fault) -> list[str]:
    return [line for parts in (_origin(fault), _position(fault)) if (line := ", ".join(parts))]


def rows(verdict: Verdict, most_notes: int) -> Iterator[Row]:
    for note in verdict.evidence:
        yield _row("evidence" if note.label is None else note.label, note)
    yield from listed("follow-on", verdict.consequences, most_notes)
    yield from listed("warning", verdict.warnings, most_notes)
    if verdict.reproducer:
        state = "confirmed" if verdict.reproducer.confirmed else "not confirmed"
        yield Row("reproducer", f"{verdict.reproducer.path} ({state})")
    if unchecked := [gap for gap in verdict.not_checked if gap != verdict.summary]:
        yield Row("not checked", "; ".join(unchecked))
    if verdict.run_folder:
        yield Row("saved in", verdict.run_folder)
    for index, step in enumerate(verdict.next_steps):
        yield Row("" if index else "next", step.text, command=step.command)


def listed(label: str, notes: Sequence[Note], most: int) -> Iterator[Row]:
    for index, note in enumerate(notes[:most]):
        yield _row("" if index else label, note)
    if len(notes) > most:
        yield Row("", f"and {len(notes) - most:,} more, which --json lists")


def short(text: Location | str) -> str:
    """Write a place under the working folder relative to it: a location, or each FILE:LINE in a note."""
    try:
        folder = re.escape(f"{Path.cwd()}/")
    except FileNotFoundError:
        return str(text)
    return re.sub(f"^{folder}" if isinstance(text, Location) else rf"(?<!\S){folder}(?=[^:]+:\d)", "", str(text))


def _clipped(line: str) -> str:
    return line if len(line) <= _LONGEST_LINE else f"{line[:_LONGEST_LINE]}..."


def _row(label: str, note: Note) -> Row:
    repeats = f" ({note.count:,} times)" if note.count > 1 else ""
    place = f" [{short(note.log)}]" if note.log else ""
    certainty = None if note.certainty is Certainty.OBSERVED else note.certainty
    return Row(label, short(note.text) + repeats + place, certainty, note.lines)


def _origin(fault: Fault) -> Iterator[str]:
    if fault.launched_from:
        yield f"launched from {short(fault.launched_from)}"
    if (launch := fault.launch) and launch.number:
        total = f" of {launch.of:,}" if launch.of else ""
        yield f"launch {launch.number:,}{total}" + (" (a graph)" if launch.in_graph else "")
    named = {"operator": fault.operator, "module": fault.module, "phase": fault.phase, "step": fault.step}
    named |= {"rank": fault.rank, "host": fault.host}
    yield from (f"{name} {value}" for name, value in named.items() if value is not None)
    if fault.device is not None:
        yield f"device {fault.device}" + (f" ({fault.device_name})" if fault.device_name else "")
    elif fault.device_name:
        yield f"on {fault.device_name}"


def _position(fault: Fault) -> Iterator[str]:
    if fault.block:
        yield f"block {triple(fault.block)}"
    if fault.thread:
        yield f"thread {triple(fault.thread)}"
    kernel = fault.kernel or ""
    if len(kernel) > _LONGEST_KERNEL_NAME:
        kernel = kernel[:_LONGEST_KERNEL_NAME] + "..."
    if fault.pc_offset is not None:
        name = _clipped(bare_kernel_name(fault.kernel) or "kernel")
        yield f"{fault.instruction or ''} at {name}+{fault.pc_offset:#x}".strip()
        return
    if fault.instruction:
        yield fault.instruction
    if kernel and kernel.partition("(")[0] not in fault.summary:
        yield f"kernel {kernel}"

"""Build the labelled rows under a verdict's headline, which every report format shares."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from firstfault.model.cause import BAD_ACCESSES, Certainty
from firstfault.model.fault import Fault, Location, Note
from firstfault.model.label import Label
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


def pointers(fault: Fault, *, brief: bool = False) -> list[tuple[str, str]]:
    """List the lines to look at, the user's own first, each as its place and its text.

    `brief` leaves out the log's line where there is a line of code: the user has just seen the output.
    """
    code = [fault.source, fault.forward_line]
    if _is_in_a_library(fault):
        is_unreadable = brief and not (fault.source and fault.source.text)
        code = [fault.launched_from, fault.forward_line, None if is_unreadable else fault.source]
    places = list({str(place): place for place in code if place}.values())
    places += [fault.log] if fault.log and not (brief and places) else []
    return [(short(place), _clipped((place.text or "").strip())) for place in places]


def _is_in_a_library(fault: Fault) -> bool:
    """Return whether the Python line says more than the kernel's source, which is not the user's or is not here."""
    source = fault.source
    is_quoted = any(place and place.text for place in (fault.launched_from, fault.forward_line))
    return is_quoted and not (source and source.text and "-packages/" not in (source.file or ""))


def _has_line(fault: Fault) -> bool:
    return bool(fault.source and fault.source.line)


def whereabouts(fault: Fault, *, brief: bool = False) -> list[str]:
    """`brief` leaves out the machine code where there is a source line, and the kernel where the index says it all."""
    position = () if brief and fault.index else _position(fault, with_code=not (brief and _has_line(fault)))
    return [line for parts in (_origin(fault, brief), position) if (line := ", ".join(parts))]


def rows(verdict: Verdict, most_notes: int, *, brief: bool = False) -> Iterator[Row]:
    """Yield the evidence and the fix, then the rest. `brief` leaves out what is of use only in a closer look."""
    hidden = _details(verdict) if brief else ()
    own_folder = verdict.run_folder if brief else None
    for note in (note for note in verdict.evidence if note.label not in hidden):
        yield _row("evidence" if note.label is None else note.label, note, own_folder)
    if verdict.reproducer:
        state = "confirmed" if verdict.reproducer.confirmed else "not confirmed"
        yield Row("reproducer", f"{verdict.reproducer.path} ({state})")
    steps = [Row("" if at else "next", step.text, command=step.command) for at, step in enumerate(verdict.next_steps)]
    yield from steps if verdict.fault else ()
    is_explained = brief and verdict.fault and verdict.fault.index
    yield from listed("follow-on", verdict.consequences, 0 if is_explained else most_notes, own_folder)
    yield from listed("warning", verdict.warnings, most_notes, own_folder)
    if not (is_explained or (brief and verdict.memory)) and (
        unchecked := [gap for gap in verdict.not_checked if gap != verdict.summary]
    ):
        yield Row("not checked", "; ".join(unchecked))
    if verdict.run_folder:
        yield Row("saved in", verdict.run_folder)
    yield from () if verdict.fault else steps


def _details(verdict: Verdict) -> list[Label]:
    """Raw arguments are evidence only for a bad access."""
    is_bad_access = verdict.fault and verdict.fault.cause in BAD_ACCESSES
    return [Label.GENERATED, *([] if is_bad_access else [Label.LAUNCH])]


def listed(label: str, notes: Sequence[Note], most: int, own_folder: str | None = None) -> Iterator[Row]:
    for index, note in enumerate(notes[:most]):
        yield _row("" if index else label, note, own_folder)
    if len(notes) > most > 0:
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


def _row(label: str, note: Note, own_folder: str | None) -> Row:
    repeats = f" ({note.count:,} times)" if note.count > 1 else ""
    place = f" [{short(note.log)}]" if note.log else ""
    if note.log and own_folder and str(note.log).startswith(f"{own_folder}/"):
        place = f" [{str(note.log).removeprefix(f'{own_folder}/')}]"
    certainty = None if note.certainty is Certainty.OBSERVED else note.certainty
    return Row(label, short(note.text) + repeats + place, certainty, note.lines)


def _origin(fault: Fault, brief: bool) -> Iterator[str]:
    if fault.launched_from and str(fault.launched_from) != str(fault.source) and not _is_in_a_library(fault):
        yield f"launched from {short(fault.launched_from)}"
    if fault.forward_line:
        yield f"in the backward of {short(fault.forward_line)}"
    if (launch := fault.launch) and launch.number and not (brief and fault.index):
        total = f" of {launch.of:,}" if launch.of else ""
        yield f"launch {launch.number:,}{total}" + (" (a graph)" if launch.in_graph else "")
    named = {"operator": fault.operator, "module": fault.module, "phase": fault.phase, "step": fault.step}
    named["phase"] = None if fault.forward_line else fault.phase
    named |= {"rank": fault.rank, "host": fault.host}
    yield from (f"{name} {value}" for name, value in named.items() if value is not None)
    if fault.device is not None:
        yield f"device {fault.device}" + (f" ({fault.device_name})" if fault.device_name else "")
    elif fault.device_name:
        yield f"on {fault.device_name}"


def _position(fault: Fault, with_code: bool) -> Iterator[str]:
    if fault.block:
        yield f"block {triple(fault.block)}"
    if fault.thread:
        yield f"thread {triple(fault.thread)}"
    kernel = fault.kernel or ""
    if len(kernel) > _LONGEST_KERNEL_NAME:
        kernel = kernel[:_LONGEST_KERNEL_NAME] + "..."
    if fault.pc_offset is not None and with_code:
        name = _clipped(bare_kernel_name(fault.kernel) or "kernel")
        yield f"{fault.instruction or ''} at {name}+{fault.pc_offset:#x}".strip()
        return
    if fault.instruction and with_code:
        yield fault.instruction
    named = kernel.partition("(")[0] if fault.pc_offset is None else bare_kernel_name(fault.kernel)
    if kernel and (named or "") not in fault.summary:
        yield f"kernel {kernel}"

"""Report a kernel that made NaN or Inf from finite inputs. The row mirrors native/recorder/record/non_finite.h."""

from collections.abc import Iterable

from firstfault.model.cause import Cause
from firstfault.model.event import Event, Role
from firstfault.model.fault import Fault, Note
from firstfault.runfolder.recording import AtSite


class NonFiniteRow(AtSite, kw_only=True):
    launch: int
    argument: int
    nans: int
    infinities: int
    first: int
    elements: int
    lowest: tuple[float, ...]
    highest: tuple[float, ...]
    has_unwritten_input: int
    reached_host: int


def origin_event(origin: NonFiniteRow, kernel: str, arguments: Iterable[tuple[str, str | None]], time: int) -> Event:
    """`arguments` has each one's name and, unless it is a buffer, its value."""
    names, inputs = [], []
    for index, (name, value) in enumerate(arguments):
        names.append(name)
        if value is not None:
            inputs.append(f"{name} = {value}")
        elif index < len(origin.lowest) and origin.lowest[index] <= origin.highest[index]:
            inputs.append(f"{name} from {origin.lowest[index]:.6g} to {origin.highest[index]:.6g}")
    output = names[origin.argument] if origin.argument < len(names) else f"argument {origin.argument}"
    made = {word: count for word, count in (("NaN", origin.nans), ("Inf", origin.infinities)) if count}
    summary = f"{kernel} turned finite inputs into {' and '.join(made)} in {output}"
    counts = " and ".join(f"{count:,} {word}" for word, count in made.items())
    evidence = [
        Note(f"{counts} among {origin.elements:,} values, the first at index {origin.first:,}", "output"),
        Note(", ".join(inputs) or "none are floating-point", "inputs"),
    ]
    if origin.has_unwritten_input:
        text = "some of its input had never been written, and guards fill such memory with NaN"
        evidence.append(Note(text, "or else"))
    if origin.reached_host:
        read = f", at {origin.site}" if origin.site else ""
        evidence.append(Note(f"the host read back these values, or non-finite ones made from them{read}", "harm"))
    else:
        summary += ", which the host was not seen to read"  # a mask, or a value that a later kernel repairs
    role = Role.FAULT if origin.reached_host else Role.HINT
    return Event(fault=Fault(cause=Cause.NON_FINITE, summary=summary), role=role, time=time / 1e9, evidence=evidence)

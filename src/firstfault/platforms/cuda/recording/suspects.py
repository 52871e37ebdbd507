"""Describe several launches when any of them could be the one that faulted."""

from collections import defaultdict
from collections.abc import Sequence

from firstfault.model.event import Event
from firstfault.model.fault import Note
from firstfault.model.label import Label
from firstfault.model.wording import counted
from firstfault.platforms.cuda.recording.process import KernelRun, Process, is_captured
from firstfault.runfolder.recording import RecordedLaunch

_MOST_SUSPECTS = 6


def have_same_arguments(runs: Sequence[KernelRun]) -> bool:
    return len({run.node.kept_arguments for run in runs}) == 1


def place_shared(event: Event, process: Process, runs: Sequence[KernelRun]) -> None:
    """Set only those launch fields that all the candidates share."""
    fault, first = event.fault, runs[0]
    had_arguments = bool(fault.launch and fault.launch.arguments)
    process.place(fault, first)
    event.launches = [run.launch.number for run in runs]
    sites = list(dict.fromkeys(run.node.site or run.launch.site for run in runs))
    numbers = sorted({run.launch.number for run in runs})
    if len(sites) > 1:
        fault.launched_from = None
        event.evidence.append(
            Note("one of " + ", ".join(str(site) for site in sites[:_MOST_SUSPECTS] if site), Label.FROM)
        )
    if fault.launch and len(numbers) > 1:
        fault.launch.number = None
        text = f"one of {len(numbers):,} launches of it, from {numbers[0]:,} to {numbers[-1]:,}"
        event.evidence.append(Note(text, "which"))
    if fault.launch and not had_arguments and not have_same_arguments(runs):
        fault.launch.arguments = []
    if first.launch.graph and first.node.site and first.launch.site:
        event.evidence.append(
            Note(f"captured at {first.node.site}, and replayed from {first.launch.site}", Label.GRAPH)
        )
    if sites == [None] and (note := _launched_without_user_frame(process, first.launch)):
        event.evidence.append(note)


def _launched_without_user_frame(process: Process, launch: RecordedLaunch) -> Note | None:
    if launch.inner_file:
        return Note(f"library code, at {launch.inner_file}:{launch.inner_line}", Label.FROM)
    earlier = [row for row in process.recording.launches if row.number < launch.number and row.site]
    if not earlier:
        return None
    text = f"a thread with no Python frames, as in a backward pass; the last line to launch was {earlier[-1].site}"
    return Note(text, Label.FROM)


def suspects_note(process: Process, runs: Sequence[KernelRun], why: str) -> Note:
    groups: dict[str, list[int]] = defaultdict(list)
    for run in runs:
        site = run.node.site or run.launch.site
        groups[process.name(run.node) + (f", from {site}" if site else "")].append(run.launch.number)
    lines = [name + _numbered(numbers) for name, numbers in groups.items()]
    if len(lines) > _MOST_SUSPECTS:
        half = _MOST_SUSPECTS // 2
        lines[half:-half] = [f"... {counted(len(lines) - 2 * half, 'other')} ..."]
    count = counted(len({run.launch.number for run in runs}), "launch", "launches")
    return Note(f"{count} {why}", Label.SUSPECTS, lines=lines)


def _numbered(numbers: Sequence[int]) -> str:
    if is_captured(numbers[0]):
        return " (in a graph)"
    return f" (launch {numbers[0]:,}" + (f" and {len(numbers) - 1:,} more)" if numbers[1:] else ")")

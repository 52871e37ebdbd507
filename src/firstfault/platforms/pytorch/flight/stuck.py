"""Match collectives across ranks, to find the first mismatched or missing call and the rank responsible."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec import Struct

from firstfault.judge.fold import rank_list
from firstfault.model.cause import Cause, Certainty
from firstfault.model.errors import InputError
from firstfault.model.event import Event, Findings, Role, Witness
from firstfault.model.fault import Fault, Location, Note, Step
from firstfault.model.tag import Tag
from firstfault.model.wording import counted
from firstfault.platforms.pytorch.flight.dump import Collective, Dump, load, rank_of

_DEFAULT_GROUP = "0"
_ABSENT = Step(
    "Find what that rank did after its last collective: its own log, a branch that only it takes, or a data loader "
    "that gave it fewer batches."
)
_MISMATCH = Step("Make every rank call the same collectives in the same order, with the same shapes and types.")


class Meeting(Struct):
    """One collective of one process group, with each rank's record of it."""

    group: str
    number: int
    calls: dict[int, Collective]
    absent: set[int]  # their dumps end before it
    unheard: set[int]  # members with no dump

    @property
    def name(self) -> str:
        operation = Counter(call.operation for call in self.calls.values()).most_common(1)[0][0]
        return f"{operation} number {self.number:,}" + (f" of group {self.group}" if self.group != "0" else "")

    @property
    def is_mismatched(self) -> bool:
        return len({call.call for call in self.calls.values()}) > 1

    @property
    def waiting(self) -> set[int]:
        if not self.absent and not self.unheard and any(call.has_ended_on_gloo for call in self.calls.values()):
            return set()
        return {rank for rank, call in self.calls.items() if call.is_pending or self.absent}


def examine(paths: Sequence[Path]) -> Findings:
    findings = Findings()
    dumps: dict[int, Dump] = {}
    files: dict[int, Path] = {}
    for path in paths:
        try:
            rank = rank_of(path)
            if rank in files:
                findings.not_checked.append(f"{path}, a second flight-recorder dump of rank {rank}")
            else:
                dumps[rank], files[rank] = load(path), path
        except InputError as error:
            findings.gaps.append(str(error))
    if dumps and not any(dump.entries for dump in dumps.values()):
        findings.gaps.append("the flight-recorder dumps hold no collective")
        findings.next_steps.append(Step("Set TORCH_FR_BUFFER_SIZE=2000 (TORCH_NCCL_TRACE_BUFFER_SIZE before 2.8)."))
    elif dumps:
        findings.checked.append(f"the flight-recorder dumps of {counted(len(dumps), 'rank')}")
        _conclude(list(_unfinished(dumps)), dumps, files, findings)
    return findings


def _unfinished(dumps: dict[int, Dump]) -> Iterator[Meeting]:
    """The first collective of each group that went wrong, or is still waiting."""
    groups: dict[str, dict[int, dict[int, Collective]]] = {}
    for rank, dump in dumps.items():
        for entry in dump.entries:
            if not entry.is_p2p:
                groups.setdefault(entry.process_group[0], {}).setdefault(entry.number, {})[rank] = entry
    for group, numbered in groups.items():
        last = {rank: number for number in sorted(numbered) for rank in numbered[number]}
        stated = dumps[next(iter(last))].members(group)
        members = stated or (set(range(max(dumps) + 1)) if group == _DEFAULT_GROUP else set(last))
        for number, calls in sorted(numbered.items()):
            if any(call.state == "completed" for call in calls.values()):
                continue  # so every rank took part, though a ring may have dropped its record since
            # With no record of the group, a rank is known to be behind only at the group's first collective.
            behind = {rank for rank in members & dumps.keys() if last.get(rank, 0 if number == 1 else number) < number}
            meeting = Meeting(group, number, calls, behind, members - dumps.keys())
            if meeting.is_mismatched or meeting.waiting:
                yield meeting
                break


def _conclude(meetings: list[Meeting], dumps: dict[int, Dump], files: dict[int, Path], findings: Findings) -> None:
    waiting = {rank for meeting in meetings for rank in meeting.waiting}
    # A rank that is itself waiting in another group is only passing the delay on.
    blamed = [meeting for meeting in meetings if (meeting.absent or meeting.unheard) and not meeting.absent & waiting]
    blamed.sort(key=lambda meeting: not meeting.absent)
    if mismatched := next((meeting for meeting in meetings if meeting.is_mismatched), None):
        findings.events.append(_mismatch(mismatched, files))
    elif blamed and (blamed[0].absent or len(blamed[0].unheard) <= len(blamed[0].calls)):
        findings.events.append(_absence(blamed[0], dumps, files))
    elif blamed:
        findings.gaps.append(f"{blamed[0].name} had not finished, and {rank_list(blamed[0].unheard)} left no dump")
    elif meetings and all(meeting.absent for meeting in meetings):
        findings.events.append(_deadlock(meetings, files))
    elif meetings:
        meeting = next(meeting for meeting in meetings if not meeting.absent)
        findings.gaps.append(f"every rank called {meeting.name} alike, and none had finished it")
        findings.next_steps.append(Step("Suspect the network, or a GPU stuck in an earlier kernel: add each dmesg."))


def _event(cause: Cause, summary: str, rank: int | None, file: Path, notes: list[Note], step: Step) -> Event:
    """As weak as a log's own timeout, so that an error which made the rank stay away comes first."""
    fault = Fault(cause=cause, summary=summary, certainty=Certainty.INFERRED, rank=rank, log=Location(str(file), None))
    event = Event(fault=fault, role=Role.ERROR, witness=Witness.JOB_LOG, evidence=notes, next_steps=[step])
    event.rule_kinds = frozenset({"flight-record"})
    event.tags = frozenset({Tag.VICTIM} if cause is Cause.COLLECTIVE_TIMEOUT else ())
    return event


def _where(call: Collective) -> str:
    return f", at {call.caller}" if call.caller else ""


def _absence(meeting: Meeting, dumps: dict[int, Dump], files: dict[int, Path]) -> Event:
    missing = meeting.absent or meeting.unheard
    witness, call = next(iter(meeting.calls.items()))
    notes = [Note(f"{rank_list(meeting.calls)} called it{_where(call)}", "waiting")]
    if not meeting.absent:
        notes.append(Note(f"{rank_list(missing)} left no dump, as when dead or stuck", "silent", Certainty.INFERRED))
    elif entries := dumps[min(missing)].entries:
        text = f"rank {min(missing)}'s last call was {entries[-1].operation}{_where(entries[-1])}"
        notes.append(Note(text, "silent"))
    summary = f"{meeting.name} was left waiting for {rank_list(missing)}"
    culprit = min(missing) if len(missing) == 1 else None
    return _event(Cause.COLLECTIVE_TIMEOUT, summary, culprit, files.get(min(missing), files[witness]), notes, _ABSENT)


def _mismatch(meeting: Meeting, files: dict[int, Path]) -> Event:
    sides: dict[str, list[int]] = {}
    for rank, call in meeting.calls.items():
        sides.setdefault(call.call, []).append(rank)
    odd, usual, *rest = sorted(sides.values(), key=len)
    culprit = odd[0] if len(odd) == 1 < len(usual) and not rest else None
    notes = [
        Note(f"{rank_list(ranks)} called {call}{_where(meeting.calls[ranks[0]])}", "called")
        for call, ranks in list(sides.items())[:4]
    ]
    summary = f"the ranks disagree about {meeting.name}"
    if culprit is not None:
        summary += f": rank {culprit} called {meeting.calls[culprit].call}"
    event = _event(Cause.INVALID_API_USE, summary, culprit, files[odd[0]], notes, _MISMATCH)
    event.fault.certainty = Certainty.OBSERVED
    event.fault.launched_from = None if culprit is None else meeting.calls[culprit].caller
    return event


def _deadlock(meetings: Sequence[Meeting], files: dict[int, Path]) -> Event:
    notes = [
        Note(f"{rank_list(meeting.waiting)} in {meeting.name}, for {rank_list(meeting.absent)}", "waiting")
        for meeting in meetings[:4]
    ]
    summary = "the ranks wait for each other in different groups"
    return _event(Cause.COLLECTIVE_TIMEOUT, summary, None, files[min(meetings[0].calls)], notes, _MISMATCH)

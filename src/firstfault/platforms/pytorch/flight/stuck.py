"""Find in the ranks' flight-recorder dumps the call at which they parted, and the rank that caused it."""

from collections.abc import Sequence
from pathlib import Path

from firstfault.collectives.calls import Group, in_group
from firstfault.model.cause import Cause, Certainty
from firstfault.model.errors import InputError
from firstfault.model.event import Event, Findings, Role, Witness
from firstfault.model.fault import Location, Note, Step
from firstfault.model.tag import Tag
from firstfault.model.wording import counted, rank_list
from firstfault.platforms.pytorch.flight.dump import Dump, load, rank_of
from firstfault.platforms.pytorch.flight.groups import groups_of
from firstfault.recorded.hangs.culprit import Culprit, find_culprit
from firstfault.recorded.hangs.graph import Graph
from firstfault.recorded.hangs.job import Job
from firstfault.recorded.hangs.mismatches import mismatch_event
from firstfault.recorded.hangs.stuck import stuck_event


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
        if event := _conclude(Job(groups_of(dumps)), dumps, findings):
            findings.events.append(_as_logged(event, files))
    return findings


def _conclude(job: Job, dumps: dict[int, Dump], findings: Findings) -> Event | None:
    if job.mismatches:
        event = mismatch_event(job.mismatches[0], job)
        event.fault.launched_from = None if event.fault.rank is None else event.fault.source
        return event
    if culprit := find_culprit(Graph(job, assume_waiting=True)):
        return _blame(culprit, job, dumps, findings)
    unpaired = [
        rank for rank, dump in dumps.items() if dump.entries and dump.entries[-1].is_p2p and dump.entries[-1].is_pending
    ]
    if name := next(filter(None, map(_unfinished_everywhere, job.groups)), None):
        findings.gaps.append(f"every rank called {name} alike, and none had finished it")
    elif unpaired:
        findings.gaps.append(f"a send or a receive had not finished on {rank_list(unpaired)}, and no peer is missing")
    if name or unpaired:
        findings.next_steps.append(Step("Suspect the network, or a GPU stuck in an earlier kernel: add each dmesg."))
    return None


def _blame(culprit: Culprit, job: Job, dumps: dict[int, Dump], findings: Findings) -> Event | None:
    """A rank whose dump ends before the call is better evidence than one that left no dump."""
    heard = [node for node in culprit.ends if node.rank and node.rank.number in dumps]
    culprit.ends = heard or culprit.ends
    event = stuck_event(culprit, job)
    if culprit.ends and not heard:
        unheard = rank_list(node.rank.number for node in culprit.ends if node.rank)
        if len(culprit.ends) > len(culprit.waiters):
            findings.gaps.append(f"a collective had not finished, and {unheard} left no dump")
            return None
        event.evidence.append(Note(f"{unheard} left no dump, as when dead or stuck", "silent", Certainty.INFERRED))
    return event


def _unfinished_everywhere(group: Group) -> str | None:
    members = list(group.members.values())
    call = members[0].call(members[0].count)
    if call is None or any(member.has_finished for member in members):
        return None
    return f"{call.operation} number {call.number:,}{in_group(group)}"


def _as_logged(event: Event, files: dict[int, Path]) -> Event:
    """Make it as weak as a log's own timeout, so that an error which made the rank stay away comes first."""
    event.fault.log = Location(str(files.get(event.fault.rank or 0, files[min(files)])), None)
    event.role, event.witness, event.rule_kinds = Role.ERROR, Witness.JOB_LOG, frozenset({"flight-record"})
    event.tags = frozenset({Tag.VICTIM} if event.fault.cause is Cause.COLLECTIVE_TIMEOUT else ())
    return event

"""Choose what the collectives and the snapshots add to a run's verdict."""

from collections.abc import Sequence

from firstfault.collectives.matching import Mismatch, first_swap, last_crossing, unequal_transfer
from firstfault.collectives.stragglers import straggler
from firstfault.judge import judge
from firstfault.model.cause import ABOUT_PEERS, IN_A_KERNEL, Cause, Outcome
from firstfault.model.event import Event, Findings, Role, Witness
from firstfault.model.fault import Note
from firstfault.model.tag import Tag
from firstfault.model.verdict import Verdict
from firstfault.model.wording import counted, duration
from firstfault.recorded.exit_status import cut_short
from firstfault.recorded.hangs.culprit import Culprit, find_culprit
from firstfault.recorded.hangs.graph import Graph
from firstfault.recorded.hangs.job import Ending, Job, read_job
from firstfault.recorded.hangs.mismatches import mismatch_event, ranks_in
from firstfault.recorded.hangs.stack_groups import stack_groups
from firstfault.recorded.hangs.stuck import call_name, crossing_event, stuck_event
from firstfault.runfolder.folder import SavedRun
from firstfault.stacks.waits import Kind

_STALE_SECONDS = 300  # a stall that lasts gets a new snapshot more often than this
_MOST_SEARCHED_FOR_SWAPS = 16  # groups


def add_hang(runs: Sequence[SavedRun], findings: Findings) -> None:
    """Add to the findings of one attempt, which already hold the errors in its output."""
    job = read_job(runs, findings.gaps)
    errors = [event for event in findings.events if not event.outlived and event.role is not Role.HINT]
    has_failed = any(run.exit_status != 0 or run.hidden_status for run in runs)
    causes = {event.fault.cause for event in errors} if has_failed else set()
    timed_out = has_failed and any(map(_is_timeout, errors))
    if has_failed:
        _rewind(job, errors)
    job = Job(job.groups, runs, [None if _is_stale(job, run) else each for run, each in enumerate(job.snapshots)])
    graph = Graph(job, assume_waiting=bool(causes & ABOUT_PEERS) or any(run.ended_as_hung for run in runs))
    culprit = find_culprit(graph)
    is_hung = timed_out or Cause.COLLECTIVE_MISMATCH in causes or bool(has_failed and culprit and culprit.is_stuck)

    event = first_disagreement(job, is_hung=is_hung, has_failed=has_failed)
    if event:
        _defer_to_own_error(event, errors)
    elif culprit and has_failed:
        event = _event_of(culprit, job, errors, timed_out=timed_out)
    elif (timed_out or any(map(_is_stuck_in_nccl, errors))) and (crossing := last_crossing(job.groups)):
        event = crossing_event(crossing, job)
    if has_failed and job.processes:
        _add_stacks(graph, event, findings)
    if event:
        _add_ending(event, job)
        findings.events.append(event)
    elif not has_failed:
        findings.warnings += _warnings(job, culprit)
    if count := sum(max(member.count for member in g.members.values()) for g in job.groups if not g.is_creation):
        findings.checked.insert(0, counted(count, "collective"))


def _rewind(job: Job, errors: Sequence[Event]) -> None:
    """Go back to the first timeout or signal. A slow rank may arrive after it, and others make calls as they end."""
    times = [event.time for event in errors if _is_timeout(event) and event.time]
    for run, snapshot in zip(job.runs, job.snapshots, strict=True):
        ends = run.ended_as_hung, run.signals.get("SIGINT"), run.signals.get("SIGTERM")
        times += [job.clocks.common(run, time) for time in ends if time and snapshot and snapshot.time < time]
    for member in (member for group in job.groups for member in group.members.values()) if times else ():
        member.rewind(min(times))


def _is_timeout(event: Event) -> bool:
    """NCCL's watchdog also gives up when a peer has died, which is only a symptom."""
    return event.fault.cause is Cause.COLLECTIVE_TIMEOUT and event.role is not Role.SYMPTOM


def _is_stuck_in_nccl(event: Event) -> bool:
    return event.fault.cause is Cause.DEVICE_HANG and "nccl" in (event.fault.kernel or "")


def live_verdict(graph: Graph, culprit: Culprit) -> Verdict:
    """Give the verdict on a job that is still running. A wait that may yet end is no fault."""
    disagreement = first_disagreement(graph.job, is_hung=True, has_failed=False) if culprit.is_stuck else None
    event = disagreement or stuck_event(culprit, graph.job)
    stacks, note = stack_groups(graph)
    event.evidence += [note] if note else []
    if culprit.is_stuck and not any(node.has(Kind.DISK) for node in culprit.ends):
        return judge(Findings(events=[event], stacks=stacks))
    source = graph.job.spelled(event.fault.source, with_text=False)
    summary = event.fault.summary + (f" [{source}]" if source else "")
    return Verdict(outcome=Outcome.INCONCLUSIVE, summary=summary, evidence=event.evidence, stacks=stacks)


def first_disagreement(job: Job, *, is_hung: bool, has_failed: bool) -> Event | None:
    """A backend may put up with groups that were created unalike, or a receive larger than its send, until it hangs."""
    found: list[Mismatch | None] = [
        mismatch
        for mismatch in job.mismatches
        if is_hung or not (mismatch.group.is_creation or (mismatch.group.is_doubtful and not has_failed))
    ]
    varied = [group for group in job.groups if len({member.lines for member in group.members.values()}) > 1]
    found += [first_swap(group) for group in varied[:_MOST_SEARCHED_FOR_SWAPS] if not group.is_doubtful]
    if is_hung and not any(found):
        found += [unequal_transfer(group) for group in job.groups if not group.is_doubtful]
    first = min(filter(None, found), key=_time_of, default=None)
    return mismatch_event(first, job) if first else None


def _time_of(mismatch: Mismatch) -> float:
    return max((side.call.time or 0 for side in mismatch.sides if side.call), default=0)


def _is_stale(job: Job, run: int) -> bool:
    """Return whether a run's snapshot is of a stall that the job got over."""
    if (snapshot := job.snapshots[run]) is None or (job.runs[run].ended or 0) - snapshot.time > _STALE_SECONDS:
        return True
    ranks = (job.ranks.get((run, process.pid)) for process in snapshot.processes)
    return any(job.last_call_time(rank) > snapshot.time for rank in ranks if rank)


def _own_errors(errors: Sequence[Event], rank: int | None) -> list[Event]:
    """List what went wrong on a rank itself, and not in its dealings with the others."""
    echoes = (*ABOUT_PEERS, Cause.COLLECTIVE_MISMATCH, Cause.KILLED, Cause.HOST_CRASH)
    return [
        event
        for event in errors
        if event.role in (Role.FAULT, Role.ERROR) and event.fault.cause not in echoes and Tag.VICTIM not in event.tags
        if rank is None or event.fault.rank in (rank, None)
    ]


def _as_symptom(event: Event) -> None:
    event.role, event.witness, event.tags = Role.SYMPTOM, Witness.JOB_LOG, frozenset({Tag.VICTIM})


def _defer_to_own_error(event: Event, errors: Sequence[Event]) -> None:
    """A rank that has raised an exception often goes to a barrier in a `finally` block before it prints it."""
    rows = [row for row in event.side_by_side.rows if row.differs] if event.side_by_side else []
    if any("barrier" in row.calls for row in rows) and _own_errors(errors, event.fault.rank):
        _as_symptom(event)


def _event_of(culprit: Culprit, job: Job, errors: Sequence[Event], *, timed_out: bool) -> Event | None:
    was_ended = any(run.ended_as_hung for run in job.runs)
    endings = {node.ending for node in culprit.ends}
    if any(node.call for node in culprit.ends):  # a mismatch that was judged harmless
        return None
    if Ending.FAILED in endings:  # its own error is the fault
        if not was_ended:
            return None
        event = stuck_event(culprit, job)
        _as_symptom(event)
        return event
    can_pass = not culprit.is_stuck or any(node.has(Kind.STOPPED, Kind.DISK) for node in culprit.ends)
    was_signalled = culprit.is_stuck and any(run.signals or run.ended is None for run in job.runs)
    if can_pass and not (timed_out or was_ended or was_signalled):
        return None
    event = stuck_event(culprit, job)
    own = _own_errors(errors, event.fault.rank)
    if any(not culprit.is_stuck or error.fault.cause in IN_A_KERNEL for error in own):
        return None
    if not culprit.is_stuck and not any(node.thread for node in culprit.ends):
        # Nothing is known of that rank, so this is no stronger than a log's timeout, though more exact.
        if not any(node.rank and node.rank.pid for node in culprit.ends) or _own_errors(errors, None):
            return None
    elif not culprit.holds_up_the_job or (own and _may_follow_an_error(culprit, job)):
        _as_symptom(event)
    return event


def _may_follow_an_error(culprit: Culprit, job: Job) -> bool:
    """A rank that has left, a wait for a thread that has gone, or a hang on the way out. Ctrl-C hides all errors."""
    return not any(map(cut_short, job.runs)) and any(
        node.ending is Ending.FINISHED or node.has(Kind.CONDITION) or (node.thread and not node.runs_users_code)
        for node in culprit.ends
    )


def _add_stacks(graph: Graph, event: Event | None, findings: Findings) -> None:
    findings.stacks, note = stack_groups(graph)
    if note and event:
        event.evidence.append(note)
    elif note and any(run.signals or run.ended is None for run in graph.job.runs):
        findings.warnings.append(Note(f"the job was standing still; {note.text}", lines=note.lines))
    findings.not_checked += unread_stacks(graph.job)


def unread_stacks(job: Job) -> list[str]:
    denied = sum(process.denied for process in job.processes.values())
    errors = [process.error for process in job.processes.values() if process.error]
    texts = [f"the stacks of {counted(denied, 'process', 'processes')}, which may not be traced"] if denied else []
    return texts + ([f"the stacks of {counted(len(errors), 'process', 'processes')} ({errors[0]})"] if errors else [])


def _add_ending(event: Event, job: Job) -> None:
    for run, snapshot in zip(job.runs, job.snapshots, strict=True):
        if snapshot and event.time is None:
            event.time = snapshot.still_since or snapshot.time
        if run.ended_as_hung and snapshot:
            still = duration(run.ended_as_hung - (snapshot.still_since or snapshot.time))
            event.evidence.append(Note(f"by --hang-after, when it had stood still for {still}", "ended"))
            return


def _warnings(job: Job, culprit: Culprit | None) -> list[Note]:
    notes = [Note(mismatch_event(each, job).fault.summary) for each in job.mismatches[:1] if each.group.is_creation]
    if culprit and culprit.is_stuck and not culprit.holds_up_the_job:
        event = stuck_event(culprit, job)
        notes.append(Note(f"{event.fault.summary}, at {job.spelled(event.fault.source, with_text=False)}"))
    unanswered = (call for calls in job.pending.values() for call in calls if not call.channel)
    if pending := next((call for call in unanswered if all(rank and rank.pid for rank in call.absent)), None):
        notes.append(Note(f"{ranks_in(pending.members)} called {call_name(pending)}, which the other ranks never did"))
    if slow := straggler(job.groups, max(job.clocks.of(run).error for run in job.runs)):
        notes.append(slow)
    return notes

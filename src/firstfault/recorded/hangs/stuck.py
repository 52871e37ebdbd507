"""Put into words what a job's waits come down to: a rank that ended, a stuck thread, or a cycle."""

import re
from collections.abc import Iterator, Sequence

from firstfault.collectives.calls import Call, described, in_group
from firstfault.collectives.matching import Crossing, Pending
from firstfault.model.cause import Cause, Certainty
from firstfault.model.event import Event
from firstfault.model.fault import Fault, Location, Note, Step
from firstfault.model.wording import rank_list
from firstfault.recorded.hangs.culprit import Culprit
from firstfault.recorded.hangs.graph import Node, holds_lock_of
from firstfault.recorded.hangs.job import Ending, Job
from firstfault.recorded.hangs.mismatches import SAME_BRANCH, advice_for_branch, parted, ranks_in, side_by_side
from firstfault.stacks import waits
from firstfault.stacks.waits import Kind

_MOST_NOTES = 6
_FORKED_LOCK = Step(
    "Fork before other threads start, or while none holds a lock; or start the workers with "
    '`multiprocessing_context="spawn"` or "forkserver", which copy no locks.'
)
_THREAD_POOL = re.compile(r"lib[gi]?omp")
_FORKED_POOL = Step('Start the process with "spawn" or "forkserver", or call `torch.set_num_threads(1)` in it first.')
_UNREAD_QUEUE = Step(
    "A process cannot end until what it put on a queue has been read. Empty the queue before joining or exiting, or "
    "call its `cancel_join_thread()`."
)
_LOCK_ORDER = Step("Make every thread take these locks in the same order, or release the one before taking the other.")
_OWN_LOCK = Step("Release the lock before taking it again, or make it a `threading.RLock`.")
TRANSFER_ORDER = Step(
    "Break the cycle: let one rank receive before it sends, or post the calls together with `batch_isend_irecv` "
    "(ncclGroupStart and ncclGroupEnd in NCCL)."
)
_GROUP_ORDER = Step("Make the ranks that share several groups call their collectives in the same order.")
_FULL_PIPE = Step("Read the child's output while waiting for it, with `communicate()`, or send it to a file.")
_FIND_ABSENT = Step(
    "Find what that rank did after its last collective: its own log, a branch that only it takes, or a data loader "
    "that gave it fewer batches."
)
_BY_KIND = {
    Kind.STOPPED: Step(
        "Find what sent it SIGSTOP, such as a profiler, a script or a shell. `kill -CONT` continues it."
    ),
    Kind.PIPE: Step(
        "Close the pipe's other end when all is written, also the copies that this process and its forks hold."
    ),
    Kind.LOCK: Step("Find the path that takes this lock and does not release it, and take it in a `with` block there."),
    Kind.CONDITION: Step(
        "Find why the thread or process that should answer has gone: look for its error in the output."
    ),
    Kind.DISK: Step("Check the file system that it is on, and this host's `dmesg`."),
    Kind.KERNEL: Step("Find where its kernel is stuck: run with `--hang-after S`."),
    Kind.RUNNING: Step(
        "If that work should take so long, raise `timeout` in init_process_group. If not, find why it does not end."
    ),
    Kind.OUTSIDE: Step(
        "Give that wait a time limit. If it should take so long, raise `timeout` in init_process_group."
    ),
}


def stuck_event(culprit: Culprit, job: Job) -> Event:
    event = _cycle_event(culprit.cycle, job) if culprit.cycle else _end_event(culprit, job)
    calls = _awaited_calls(culprit)
    if not any(node.call for node in culprit.cycle):
        event.evidence[:0] = _waiting_notes(calls, job)
    if calls and calls[0].channel is None:
        event.side_by_side = side_by_side(calls[0].group, calls[0].number, job)
    event.time = min((call.time for each in calls[:_MOST_NOTES] if (call := each.call) and call.time), default=None)
    return event


def _awaited_calls(culprit: Culprit) -> list[Pending]:
    """The calls that wait for the culprit itself come first."""
    nodes = dict.fromkeys(target for node in culprit.waiters for target in node.targets)
    guilty = {node.rank for node in culprit.ends + culprit.cycle}
    direct = sorted(nodes, key=lambda node: guilty.isdisjoint(target.rank for target in node.targets))
    return [node.call for node in direct if isinstance(node.call, Pending)]


def call_name(pending: Pending) -> str:
    call = pending.call
    if call and (pending.channel or pending.group.is_creation):
        return described(call, pending.group)
    return f"{call.operation if call else 'collective'} number {pending.number:,}{in_group(pending.group)}"


def _waiting_notes(calls: Sequence[Pending], job: Job) -> Iterator[Note]:
    for pending in calls[: _MOST_NOTES // 2]:
        where = f"   {job.spelled(pending.call.source)}" if pending.call and pending.call.source else ""
        yield Note(f"{ranks_in(pending.members)} in {call_name(pending)}{where}", "waiting")


def who(node: Node, *, with_rank: bool = True) -> str:
    """`rank 1's DataLoader worker`, `rank 2`, `the main thread`, `gzip (process 12)`."""
    if not node.process or not node.thread:
        return f"rank {node.rank.number}" if node.rank else "a collective"
    title = waits.thread_title(node.process, node.thread)
    is_own = node.rank is not None and node.rank.pid == node.process.pid
    if title == "main thread" and not is_own and (node.process.forked or not node.thread.frames):
        title = f"process {node.process.pid}" if node.thread.frames else f"{node.process.name} ({node.process.pid})"
    if node.rank and with_rank:
        return f"rank {node.rank.number}" + ("" if is_own and title == "main thread" else f"'s {title}")
    has_article = title == "main thread" or waits.is_loader_worker(node.thread) or waits.feeds_a_queue(node.thread)
    return f"the {title}" if has_article else title


def _last_call(node: Node, job: Job) -> Call | None:
    own = job.memberships.get(node.rank, ()) if node.rank else ()
    calls = (next(member.newest_first(), None) for _, member in own)
    return max(filter(None, calls), key=lambda call: call.time or 0, default=None)


def _fault(cause: Cause, summary: str, nodes: Sequence[Node], job: Job) -> Fault:
    """Point at the first node, and name its rank if all of them share it."""
    first = nodes[0]
    fault = Fault(cause=cause, summary=summary, certainty=Certainty.INFERRED)
    fault.source = next(filter(None, (waits.users_line(node.thread) for node in nodes if node.thread)), None)
    if len({node.rank for node in nodes}) == 1:
        run, fault.pid = first.key or (first.rank[1:] if first.rank else (-1, None))
        fault.rank, fault.host = first.rank.number if first.rank else None, job.host_of(run)
    return fault


def _end_event(culprit: Culprit, job: Job) -> Event:
    ends = sorted(culprit.ends, key=lambda node: (node.ending is not Ending.FAILED, not node.thread, node.rank or ()))
    first = ends[0]
    if first.thread:
        same = [node for node in ends if node.thread and node.wait == first.wait]
        return _thread_event(same, culprit, job)
    if first.rank is None:
        return _at_odds_event(culprit.waiters, job)
    return _absence_event([node for node in ends if not node.thread and node.ending is first.ending], culprit, job)


def _others_wait(ends: Sequence[Node], culprit: Culprit) -> str:
    guilty = {node.rank for node in ends}
    others = {node.rank.number for node in culprit.waiters if node.rank and node.rank not in guilty}
    return f", while {rank_list(others)} wait{'s' if len(others) == 1 else ''} for it" if others else ""


def _thread_event(ends: Sequence[Node], culprit: Culprit, job: Job) -> Event:
    node = ends[0]
    assert node.process and node.thread and node.wait
    cause, step, name = Cause.HOST_HANG, _BY_KIND.get(node.wait.kind, _BY_KIND[Kind.OUTSIDE]), who(node)
    state = f"is {'stuck ' if culprit.is_stuck else ''}waiting for {node.wait.what}"
    notes = []
    if node.has(Kind.STOPPED):
        state = "is stopped, as by SIGSTOP"
    elif node.has(Kind.RUNNING) and waits.spins_beside_gpu(node.process):
        cause, state, step = (
            Cause.COLLECTIVE_TIMEOUT,
            "stays on one line, as when a kernel is long",
            _BY_KIND[Kind.KERNEL],
        )
    elif node.has(Kind.RUNNING) or (node.thread.moved and node.process.did_io):
        state, step = "is still working", _BY_KIND[Kind.RUNNING]
        cause = Cause.COLLECTIVE_TIMEOUT if node.process.did_io else cause
    elif node.has(Kind.KERNEL, Kind.COLLECTIVE):
        cause = Cause.COLLECTIVE_TIMEOUT
    elif node.has(Kind.LOCK) and (holds_lock_of(node, node) or node.thread.awaited == node.thread.id):
        cause, state, step = Cause.DEADLOCK, f"waits for {node.wait.what}, which it holds itself", _OWN_LOCK
    elif _has_inherited_lock(node) and any(map(_THREAD_POOL.search, node.thread.native)):
        cause, state, step = Cause.DEADLOCK, "waits for OpenMP's threads, which its fork did not copy", _FORKED_POOL
    elif _has_inherited_lock(node):
        state = f"waits for {node.wait.what}, which another thread held when this process was forked"
        cause, step = Cause.DEADLOCK, _FORKED_LOCK
        notes.append(Note("a fork copies the lock as it is, but not the thread that would release it", "why"))
    elif culprit.is_stuck and not node.has(Kind.DISK):
        notes.append(Note(_why_for_ever(node), "why", Certainty.INFERRED))
    if len(numbers := {each.rank.number for each in ends if each.rank}) > 1:
        notes.append(Note(f"the same on {rank_list(numbers)}", "repeated"))
    step = _UNREAD_QUEUE if waits.feeds_a_queue(node.thread) else step
    fault = _fault(cause, f"{name} {state}{_others_wait(ends, culprit)}", ends, job)
    own = (each for each in culprit.waiters if each.thread and each.rank == node.rank and each.runs_users_code)
    if not node.runs_users_code and (waiter := next(own, None)) and waiter.thread:
        fault.source = waits.users_line(waiter.thread)  # more use than a line inside a library
    fault.certainty = Certainty.OBSERVED if node.has(Kind.STOPPED) else Certainty.INFERRED
    return Event(fault=fault, evidence=notes, next_steps=[step])


def _has_inherited_lock(node: Node) -> bool:
    assert node.process and node.thread and node.wait
    is_native = node.has(Kind.CONDITION) and not waits.waits_in_standard_library(node.thread)
    return node.process.forked and (node.has(Kind.LOCK) or is_native) and not node.wait.across_processes


def _why_for_ever(node: Node) -> str:
    if node.has(Kind.PIPE) and not node.targets:
        return "only this process has the pipe's other end, and no other thread of it will use that"
    return (
        "every thread that could end this wait is waiting too" if node.targets else "no thread is left to end this wait"
    )


def _absence_event(ends: Sequence[Node], culprit: Culprit, job: Job) -> Event:
    numbers = [node.rank.number for node in ends if node.rank]
    calls, last = _awaited_calls(culprit), _last_call(ends[0], job)
    awaited = call_name(calls[0]) if calls else "a collective"
    if ends[0].ending is Ending.FINISHED:
        others = ranks_in(calls[0].members) if calls else "the others"
        summary = f"{rank_list(numbers)} exited early, with status 0, and left {others} waiting in {awaited}"
        fault = _fault(Cause.COLLECTIVE_MISMATCH, summary, ends, job)
        fault.certainty = Certainty.OBSERVED
        own_call = calls[0].call if calls else None
        steps = [advice_for_branch([(own_call.operation, own_call.library)] if own_call else [])]
    else:
        fault = _fault(Cause.COLLECTIVE_TIMEOUT, f"{awaited} was left waiting for {rank_list(numbers)}", ends, job)
        steps = [_FIND_ABSENT]
    notes = []
    if last:
        fault.source = job.with_text(last.source)
        where = f", at {job.spelled(last.source, with_text=False)}" if last.source else ""
        notes.append(Note(f"rank {numbers[0]}'s last call was {last.operation}{where}", "silent"))
    for pending in calls[:1]:
        absent = [member for member in pending.group.members.values() if member.rank == ends[0].rank]
        notes += parted(absent, pending.members, pending.group, job) if absent and not pending.channel else ()
    return Event(fault=fault, evidence=notes, next_steps=steps)


def _at_odds_event(ranks: Sequence[Node], job: Job) -> Event:
    """With stacks alone: every rank lies in a call, and they are not each other's answers."""
    sides: dict[str, list[Node]] = {}
    for node in ranks:
        if node.thread:
            sides.setdefault(waits.collective_in(node.thread) or "backward", []).append(node)
    ordered = sorted(sides.items(), key=lambda side: len(side[1]))
    parts = [f"{rank_list(n.rank.number for n in nodes if n.rank)} in {name}" for name, nodes in ordered[:3]]
    if set(sides) <= {"send", "recv"}:
        fault = _fault(Cause.DEADLOCK, f"the ranks wait for each other: {', '.join(parts)}", ranks, job)
        return Event(fault=fault, next_steps=[TRANSFER_ORDER])
    summary = f"the ranks are stuck in different collectives: {', '.join(parts)}"
    odd = ordered[0][1]
    fault = _fault(Cause.COLLECTIVE_MISMATCH, summary, odd if len(odd) < len(ordered[-1][1]) else ranks, job)
    return Event(fault=fault, next_steps=[SAME_BRANCH])


def crossing_event(crossing: Crossing, job: Job) -> Event:
    (one, other), notes = crossing.members, []
    for member, calls in zip(crossing.members, crossing.calls, strict=True):
        names = [f"{call.operation}{in_group(group) or ' of the default group'}" for group, call in calls]
        lines = [job.spelled(call.source) for _, call in calls]
        notes.append(Note(f"queued {names[0]}, then {names[1]}", f"rank {member.rank.number}", lines=lines))
    summary = f"ranks {one.rank.number} and {other.rank.number} queued the collectives of two groups in opposite orders"
    first = crossing.calls[0][0][1]
    fault = Fault(
        cause=Cause.DEADLOCK, summary=summary, certainty=Certainty.INFERRED, source=job.with_text(first.source)
    )
    return Event(fault=fault, time=first.time, evidence=notes, next_steps=[_GROUP_ORDER])


def _cycle_event(cycle: Sequence[Node], job: Job) -> Event:
    start = min(
        range(len(cycle)), key=lambda at: (cycle[at].call is not None, cycle[at].rank is None, cycle[at].rank or ())
    )
    cycle = [*cycle[start:], *cycle[:start]]
    parties = [node for node in cycle if node.thread or node.rank]
    calls = [node.call for node in cycle if isinstance(node.call, Pending)]
    sources: list[Location | None] = []
    notes: list[Note] = []
    for at, node in enumerate(cycle):
        following = cycle[(at + 1) % len(cycle)]
        if node.thread or node.rank:
            text, source = _link_in_words(node, following, cycle[(at + 2) % len(cycle)])
            sources.append(source)
            if len(notes) < _MOST_NOTES:
                notes.append(Note(text, "" if notes else "cycle", lines=[job.spelled(source)] if source else []))
    if calls:
        order = [str(node.rank.number) for node in parties if node.rank]
        shown = " > ".join(order if len(order) <= _MOST_NOTES else [*order[:3], "...", order[-1]])
        summary = f"the ranks wait for each other in a cycle: {shown} > {order[0]}"
        step = TRANSFER_ORDER if any(call.channel for call in calls) else _GROUP_ORDER
    else:
        rank = parties[0].rank if len({node.rank for node in parties}) == 1 else None
        names = [who(node, with_rank=rank is None) for node in parties]
        summary = f"{', '.join(names[: min(len(names) - 1, 3)])} and {names[-1]} wait for each other"
        summary += f", on rank {rank.number}" if rank else ""
        has_pipe = any(node.has(Kind.PIPE) for node in parties) and any(node.has(Kind.CHILD) for node in parties)
        are_locks = all(node.has(Kind.LOCK, Kind.FILE_LOCK, Kind.GIL) for node in parties)
        step = _FULL_PIPE if has_pipe else _LOCK_ORDER if are_locks else Step("Let one of them go on before it waits.")
    fault = _fault(Cause.DEADLOCK, summary, parties, job)
    fault.source = job.with_text(next(filter(None, sources), None))
    if calls and len(calls) == len(parties):
        fault.certainty = Certainty.OBSERVED
    return Event(fault=fault, evidence=notes, next_steps=[step])


def _link_in_words(node: Node, following: Node, after: Node) -> tuple[str, Location | None]:
    own = waits.users_line(node.thread) if node.thread else None
    if isinstance(following.call, Pending):
        pending = following.call
        call = next((m.call(pending.number, pending.channel) for m in pending.members if m.rank == node.rank), None)
        if pending.channel:
            return f"{who(node)} is in {call_name(pending)}", (call and call.source) or own
        return f"{who(node)} waits for {who(after)} in {call_name(pending)}", (call and call.source) or own
    assert node.wait and node.thread
    held = [name for frame in reversed(waits.own_frames(node.thread)) for name in frame.holds if waits.is_users(frame)]
    holding = f"holds {', '.join(held)} and " if held else ""
    return f"{who(node)} {holding}waits for {node.wait.what}", own

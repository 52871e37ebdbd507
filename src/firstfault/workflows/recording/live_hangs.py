"""Judge a snapshot of a job that is still running, for the stall watcher."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from firstfault.collectives.recorded import read_groups
from firstfault.model.errors import InputError
from firstfault.model.verdict import Verdict
from firstfault.recorded.attempts import attempts_of, open_all, run_folders
from firstfault.recorded.hangs.culprit import find_culprit, native_candidates
from firstfault.recorded.hangs.findings import live_verdict
from firstfault.recorded.hangs.graph import Graph, Node
from firstfault.recorded.hangs.job import Job, read_job
from firstfault.runfolder.folder import SavedRun
from firstfault.runfolder.snapshot import Snapshot
from firstfault.runfolder.tables import rows_added
from firstfault.stacks.waits import Kind
from firstfault.watch.stalls import Stall

_MOST_PEERS = 64  # every task reads every other's folder
_IDLE = ("a connection", "a socket", "the terminal", "an event", "a signal")  # as a server waits for its next request


def has_waiting_ranks(run: SavedRun) -> bool:
    job = Job(read_groups([run.path], [0], []))
    return bool(job.pending or job.mismatches)


def assess(run: SavedRun, snapshot: Snapshot, tell: Callable[[Verdict], None] | None) -> Stall | None:
    graph = Graph(read_job([run, *_peers(run)], [], snapshot), assume_waiting=False)
    culprit = find_culprit(graph)
    if run.settings.hang_after is not None and not (culprit and culprit.is_stuck):
        _release_device_watchdogs(graph, run)
    if culprit is None or (not culprit.is_stuck and not any(map(_is_slow, culprit.ends))):
        return None
    guilty = culprit.cycle or culprit.ends

    def tell_now() -> None:
        if tell:
            verdict = live_verdict(graph, culprit)
            verdict.run_folder = run.job_folder or str(run.path)
            tell(verdict)

    return Stall(
        place=frozenset(_place(node) if culprit.is_stuck else node.rank for node in guilty),
        is_stuck=culprit.is_stuck,
        is_urgent=culprit.is_stuck and not any(node.has(Kind.DISK) for node in guilty),
        may_end=culprit.holds_up_the_job and not any(map(_is_working, graph.ranks)),
        native=native_candidates(culprit),
        tell=tell_now,
    )


def _is_slow(node: Node) -> bool:
    return node.wait is not None and node.wait.what not in _IDLE


def _is_working(node: Node) -> bool:
    return node.is_live and bool(node.thread and node.process) and (node.has(Kind.RUNNING) or _saves(node))


def _saves(node: Node) -> bool:
    return bool(node.thread and node.thread.moved and node.process and node.process.did_io and not node.targets)


def _place(node: Node) -> object:
    if node.thread is None:
        return node.rank, node.call and (node.call.group.name, node.call.number)
    spent = None if node.has(Kind.COLLECTIVE, Kind.LOADER, Kind.GIL) else node.thread.cpu_seconds
    return node.key, node.thread.id, tuple(node.thread.frames), spent


def _peers(run: SavedRun) -> list[SavedRun]:
    """Open the other tasks' copies in the job's folder. Each saves one as soon as it has a snapshot."""
    if not run.job_folder or not run.member or not run.member.has_peers or (run.member.tasks or 0) > _MOST_PEERS:
        return []
    with suppress(InputError):
        for attempt in attempts_of(open_all(run_folders(Path(run.job_folder)), [])):
            others = [each for each in attempt.runs if (each.host, each.started) != (run.host, run.started)]
            if len(others) < len(attempt.runs):
                return others[:_MOST_PEERS]
    return []


def _release_device_watchdogs(graph: Graph, run: SavedRun) -> None:
    """Let the recorder end a kernel that waits for no rank. See may_be_waiting_for_ranks in record/collectives.c."""
    job = graph.job
    if any(not rank or not rank.pid for calls in job.pending.values() for call in calls for rank in call.absent):
        return
    for rank, own in job.memberships.items():
        is_whole = all(len(group.members) == group.size for group, _ in own)
        if rank.run == 0 and is_whole and rank not in job.pending and not any(map(_is_slow_on_host, graph.ranks)):
            for path in run.path.glob(f"processes/{rank.pid}-*/collectives"):
                with suppress(OSError):
                    path.with_name(f"waits-for-no-rank-{rows_added(path)}").touch(mode=0o600)


def _is_slow_on_host(node: Node) -> bool:
    """A rank that is busy or asleep on the host may have yet to launch a collective that it has queued."""
    return node.thread is not None and (node.thread.left_its_line or node.has(Kind.LOADER) or _saves(node))

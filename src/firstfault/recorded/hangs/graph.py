"""Build the graph of who waits for whom, and find the waits that can never end.

A wait is stuck only if nothing that could end it is running, or is itself waiting for the world outside the job.
So a sleep, a server's socket or a long compile anywhere along the chain keeps the whole chain alive.
"""

import re
from collections.abc import Iterator, Sequence

from msgspec import Struct

from firstfault.collectives.calls import Rank
from firstfault.collectives.matching import Mismatch, Pending, unequal_transfer
from firstfault.recorded.hangs.job import Ending, Job, ProcessId
from firstfault.runfolder.snapshot import Process, Thread
from firstfault.stacks import waits
from firstfault.stacks.waits import Kind, Wait, wait_of

_TRANSFERS = ("send", "recv")
_IDLE_CORES = 0.05


class Node(Struct, kw_only=True, eq=False):
    """A thread, a rank of which there is no snapshot, or a collective."""

    rank: Rank | None = None
    key: ProcessId | None = None
    process: Process | None = None
    thread: Thread | None = None
    wait: Wait | None = None
    call: Pending | Mismatch | None = None
    ending: Ending = Ending.UNKNOWN
    targets: list["Node"] = []
    needs_all: bool = False  # of its targets; otherwise any one can end the wait
    is_live: bool = False

    def __repr__(self) -> str:
        return f"Node({self.rank}, {self.key}, {self.wait}, live={self.is_live})"

    def has(self, *kinds: Kind) -> bool:
        return self.wait is not None and self.wait.kind in kinds

    @property
    def runs_users_code(self) -> bool:
        """A program that is not Python counts as a whole."""
        assert self.process and self.thread
        if not self.process.threads[0].frames:
            return True
        return any(map(waits.is_users, waits.own_frames(self.thread)))


class Graph:
    def __init__(self, job: Job, *, assume_waiting: bool) -> None:
        """`assume_waiting` takes a rank with no snapshot to be waiting for its unanswered calls."""
        self.job, self._assume_waiting = job, assume_waiting
        self._nodes: dict[object, Node] = {}
        self._unlinked: list[Node] = []
        self._mismatches: dict[Rank, list[Mismatch]] = {}
        for mismatch in job.mismatches:
            for member in mismatch.group.members.values():
                if member.is_current and (member.is_inside or not mismatch.group.is_creation):
                    self._mismatches.setdefault(member.rank, []).append(mismatch)
        for unequal in filter(None, map(unequal_transfer, job.groups if job.processes else ())):
            ranks = [side.members[0].rank for side in unequal.sides]
            if all(self._lies_in_a_transfer(rank) for rank in ranks):
                for rank in ranks:
                    self._mismatches.setdefault(rank, []).append(unequal)
        self.ranks = [self._rank(rank) for rank in sorted(job.ranks.values(), key=lambda rank: rank[:2])]
        roots = ((run, pid) for run, snapshot in enumerate(job.snapshots) if snapshot for pid in snapshot.roots)
        self.roots = [self._main(key) for key in roots if key in job.processes]
        self.others = [
            self._thread(key, thread)
            for key, process in job.processes.items()
            for thread in process.threads
            if thread.frames and (waits.acquired_lock(thread) or thread.id == process.pid)
        ]
        while self._unlinked:
            self._link(self._unlinked.pop())
        self._spread_life()

    def _lies_in_a_transfer(self, rank: Rank) -> bool:
        process = self.job.processes.get((rank.run, rank.pid or 0))
        is_still = process is not None and process.busy <= _IDLE_CORES and not process.threads[0].moved
        return process is not None and is_still and waits.collective_in(process.threads[0]) in _TRANSFERS

    def node_of(self, key: ProcessId, thread: Thread) -> Node | None:
        return self._nodes.get((key, thread.id))

    def _node(self, identity: object, **fields: object) -> Node:
        if identity not in self._nodes:
            self._nodes[identity] = node = Node(**fields)  # type: ignore[arg-type]
            self._unlinked.append(node)
        return self._nodes[identity]

    def _thread(self, key: ProcessId, thread: Thread) -> Node:
        if node := self._nodes.get((key, thread.id)):
            return node
        process = self.job.processes[key]
        fields = {"key": key, "process": process, "thread": thread, "wait": wait_of(process, thread)}
        return self._node((key, thread.id), rank=self.job.rank_above(key), **fields)

    def _main(self, key: ProcessId) -> Node:
        return self._thread(key, self.job.processes[key].threads[0])

    def _rank(self, rank: Rank) -> Node:
        rank = self.job.located(rank)
        key = rank.run, rank.pid or 0
        if key not in self.job.processes:
            return self._node(rank, rank=rank, ending=self.job.ending(rank))
        return self._thread(key, self._calling_thread(rank, self.job.processes[key]))

    def _calling_thread(self, rank: Rank, process: Process) -> Thread:
        """Find the thread that makes the rank's collectives, which is nearly always the main one."""
        others = {t.id: t for t in process.threads[1:] if any(map(waits.is_users, t.frames))}
        calls = (
            [next(member.newest_first(), None) for _, member in self.job.memberships.get(rank, ())] if others else []
        )
        last = max(filter(None, calls), key=lambda call: call.time or 0, default=None)
        return others.get(last.thread or 0, process.threads[0]) if last else process.threads[0]

    def _link(self, node: Node) -> None:
        if isinstance(node.call, Pending):
            node.needs_all = True
            node.targets = [self._rank(rank) for rank in node.call.absent if rank]
            node.is_live = not node.targets
        elif node.thread:
            self._link_thread(node)
        elif node.rank:
            is_there = node.ending is not Ending.FINISHED and self._assume_waiting
            node.needs_all, node.targets = True, self._calls_of(node.rank) if is_there else []
            node.is_live = not node.targets and node.ending in (Ending.UNKNOWN, Ending.ENDED_BY_OTHERS)

    def _calls_of(self, rank: Rank) -> list[Node]:
        calls: list[Pending | Mismatch] = [*self._mismatches.get(rank, ()), *self.job.pending.get(rank, ())]
        return [self._node(id(call), call=call) for call in calls]

    def _link_thread(self, node: Node) -> None:
        assert node.key and node.process and node.thread and node.wait
        if calls := self._collectives_of(node):
            node.wait = node.wait if node.has(Kind.COLLECTIVE) else Wait(Kind.COLLECTIVE, "a collective")
            node.needs_all, node.targets = True, calls
        elif node.has(Kind.LOADER):
            node.needs_all, node.targets = True, list(self._workers_below(node.key))
            node.is_live = not node.targets
        elif node.has(Kind.RUNNING, Kind.OUTSIDE, Kind.KERNEL, Kind.COLLECTIVE):
            node.is_live = True
        elif node.has(Kind.STOPPED, Kind.DISK):
            pass
        elif self._may_await_a_signal(node) or (wakers := self._wakers(node)) is None:
            node.is_live = True
        else:
            node.targets = [waker for waker in wakers if waker is not node]
            # Whoever paused a process may continue it. Only ranks and DataLoaders have a right to expect otherwise.
            node.is_live = any(waker.has(Kind.STOPPED) for waker in node.targets)

    def _may_await_a_signal(self, node: Node) -> bool:
        """A daemon may sleep on a queue or on its own pipe until a handler acts. A rank or a worker may not."""
        assert node.process and node.thread
        is_own_pipe = node.has(Kind.PIPE) and all(file.peers == [node.process.pid] for file in node.thread.files)
        is_free = node.rank is None and not waits.is_loader_worker(node.process.threads[0])
        return is_free and (node.has(Kind.CONDITION) or is_own_pipe) and waits.handles_signals(node.process)

    def _family(self, key: ProcessId) -> list[ProcessId]:
        """List the processes that may share a lock of multiprocessing's with this one."""
        seen = set()
        while key not in seen and (process := self.job.processes.get(key)):
            seen.add(key)
            if process.forked or waits.is_spawned(process.threads[0]):
                key = key[0], process.parent
        family = {key: None}
        for member in (members := [key]):
            members += [child for child in self.job.children.get(member, ()) if child not in family]
            family |= dict.fromkeys(members)
        return members

    def _collectives_of(self, node: Node) -> list[Node]:
        assert node.key and node.process and node.thread and node.wait
        rank = self.job.ranks.get(node.key)
        if rank is None or self._rank(rank) is not node:
            return []
        own = self.job.memberships.get(rank)
        if not own:
            return [self._unrecorded_call()] if self._is_in_unrecorded_call(node) else []
        on_device = any(group.runs_on_device for group, _ in own)
        is_inside = any(member.is_inside for _, member in own) and not node.thread.frames
        if is_inside or waits.may_be_in_collective(node.process, node.thread, node.wait, on_device=on_device):
            return self._calls_of(rank)
        return []

    def _is_in_unrecorded_call(self, node: Node) -> bool:
        assert node.process and node.thread
        return waits.is_in_some_collective(node.process, node.thread)

    def _unrecorded_call(self) -> Node:
        """With stacks alone, the ranks that are in some collective wait for all that are not."""
        if "unrecorded" not in self._nodes:
            self._nodes["unrecorded"] = node = Node(needs_all=True)
            present = [rank for rank in self.ranks if rank.thread]
            node.targets = [rank for rank in present if not self._is_in_unrecorded_call(rank)]
            node.is_live = not node.targets and not _are_at_odds(present)
        return self._nodes["unrecorded"]

    def _workers_below(self, key: ProcessId) -> Iterator[Node]:
        for child in self.job.children.get(key, ()):
            if waits.is_loader_worker(self.job.processes[child].threads[0]):
                yield self._main(child)
            else:  # such as a fork server
                yield from self._workers_below(child)

    def _wakers(self, node: Node) -> list[Node] | None:
        """List the threads that could end this wait. None if something outside the snapshot could."""
        assert node.key and node.process and node.thread and node.wait
        run, thread = node.key[0], node.thread
        if node.has(Kind.GIL):
            return [self._thread(node.key, other) for other in node.process.threads if other.has_gil]
        if node.has(Kind.CHILD):
            children = [(run, thread.awaited)] if thread.awaited else self.job.children.get(node.key, [])
            return [self._main(child) for child in children if child in self.job.processes] or None
        if node.has(Kind.PIPE, Kind.FILE_LOCK):
            threads = self._threads_of([(run, peer) for file in thread.files for peer in file.peers])
            return _without_native(threads, node) if any(map(waits.is_users, thread.frames[:1])) else threads
        if thread.awaited:
            return [self._thread(node.key, other) for other in node.process.threads if other.id == thread.awaited]
        relatives = self._family(node.key) if node.wait.across_processes else [node.key]
        if not node.has(Kind.LOCK):
            if not waits.waits_in_standard_library(thread):  # so the waker may be any thread, a driver's included
                return self._threads_of(relatives, every=True)
            threads = self._threads_of(relatives)
            return _without_native(threads, node) if node.process.uses_gpu and node.key in self.job.ranks else threads
        threads = self._threads_of(relatives)
        pythons = threads and [each for each in threads if each.thread and each.thread.frames and each is not node]
        return pythons and ([each for each in pythons if holds_lock_of(each, node)] or _that_can_reach(pythons, node))

    def _threads_of(self, keys: Sequence[ProcessId], *, every: bool = False) -> list[Node] | None:
        processes = [self.job.processes.get(key) for key in keys]
        if not all(process and not process.denied and not process.error for process in processes):
            return None
        return [
            self._thread(key, thread)
            for key in keys
            for thread in self.job.processes[key].threads
            if every or thread.id == key[1] or not waits.is_housekeeping(thread)
        ]

    def _spread_life(self) -> None:
        waiters: dict[Node, list[Node]] = {}
        lacking = {}
        for node in self._nodes.values():
            node.targets = list(dict.fromkeys(node.targets))
            lacking[node] = len(node.targets) if node.needs_all else 1
            for target in node.targets:
                waiters.setdefault(target, []).append(node)
        living = [node for node in self._nodes.values() if node.is_live]
        for node in living:
            for waiter in waiters.get(node, ()):
                lacking[waiter] -= 1
                if not lacking[waiter] and not waiter.is_live:
                    waiter.is_live = True
                    living.append(waiter)


def _without_native(threads: list[Node] | None, waiter: Node) -> list[Node] | None:
    """Leave out the threads of the waiter's own process that run no Python. NCCL's have no names, and never rest."""
    return threads and [each for each in threads if each.key != waiter.key or (each.thread and each.thread.frames)]


def _that_can_reach(threads: list[Node] | None, waiter: Node) -> list[Node] | None:
    """A thread that runs only a library's code holds no lock of the user's, unless a `with` block shows it."""
    assert waiter.thread
    if not threads or not any(map(waits.is_users, waiter.thread.frames[:1])):
        return threads
    return [each for each in threads if each.runs_users_code]


def holds_lock_of(holder: Node, waiter: Node) -> bool:
    """Return whether a thread is inside a `with` block on an object of the name that the waiter is taking."""
    assert holder.thread and waiter.thread
    wanted = {_last_name(name) for name in (waits.acquired_lock(waiter.thread) or "").split(", ")}
    return any(_last_name(name) in wanted for frame in waits.own_frames(holder.thread) for name in frame.holds)


def _last_name(expression: str) -> str:
    return re.split(r"\.(?=\w+$)", expression)[-1]


def _are_at_odds(ranks: Sequence[Node]) -> bool:
    """Return whether all of a job's ranks lie still in calls that cannot be each other's answers."""
    size = max((rank.process.world_size or 0 for rank in ranks if rank.process), default=0)
    if len(ranks) < max(2, size) or any(not rank.thread or rank.thread.moved for rank in ranks):
        return False
    if any(rank.process and (rank.process.busy > _IDLE_CORES or rank.process.uses_gpu) for rank in ranks):
        return False
    names = {waits.collective_in(rank.thread) for rank in ranks if rank.thread}
    return len(names) > 1 or names <= set(_TRANSFERS)

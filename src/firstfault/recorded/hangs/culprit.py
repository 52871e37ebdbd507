"""Follow the waits to the threads or ranks that wait for nobody, or to a cycle."""

from collections.abc import Sequence

from msgspec import Struct

from firstfault.recorded.hangs.graph import Graph, Node
from firstfault.stacks import waits
from firstfault.stacks.waits import Kind

_MOST_NATIVE = 8


class Culprit(Struct, kw_only=True):
    waiters: list[Node]  # the ranks, or else the threads, from which the waits were followed
    ends: list[Node] = []  # what they come down to; or
    cycle: list[Node] = []  # in the order of the waits
    is_stuck: bool  # the waits can never end; otherwise they are only long
    holds_up_the_job: bool = True  # and not just a thread or a helper process


def find_culprit(graph: Graph) -> Culprit | None:
    def stuck(nodes: Sequence[Node]) -> list[Node]:
        # A process that was paused or has ended is at fault only if another waits for it.
        return [
            node
            for node in nodes
            if not node.is_live and (node.targets or (node.thread and not node.has(Kind.STOPPED)))
        ]

    if waiters := stuck(graph.ranks) or stuck(graph.roots):
        return _among_stuck(waiters)
    if waiters := [node for node in graph.ranks if node.targets and node.needs_all]:
        reached = _reach(waiters, only_stuck=False)
        ends = [node for node in reached if not (node.targets and node.needs_all) and (node.thread or node.rank)]
        return Culprit(waiters=waiters, ends=_most_telling(ends), is_stuck=False) if ends else None
    if waiters := [node for node in stuck(graph.others) if node.runs_users_code and not node.has(Kind.DISK)]:
        culprit = _among_stuck(waiters)
        culprit.holds_up_the_job = False
        return culprit
    return None


def _reach(starts: Sequence[Node], *, only_stuck: bool) -> list[Node]:
    """List all that these wait for, the nearest first. A live wait is followed only while it is certain."""
    found = dict.fromkeys(starts)
    reached = list(found)
    for node in reached:
        if only_stuck or node.needs_all:
            more = [each for each in node.targets if each not in found and not (only_stuck and each.is_live)]
            found |= dict.fromkeys(more)
            reached += more
    return reached


def _is_telling(node: Node) -> bool:
    """A library's idle threads and workers wait for each other in circles that explain nothing."""
    return node.thread is None or node.has(Kind.STOPPED, Kind.DISK, Kind.LOCK) or node.runs_users_code


def _most_telling(ends: list[Node]) -> list[Node]:
    """Leave out a loader's idle workers beside a busy one."""
    return [node for node in ends if _is_telling(node)] or ends


def _among_stuck(waiters: list[Node]) -> Culprit:
    reached = _reach(waiters, only_stuck=True)
    telling = [node for node in reached if _is_telling(node)]
    if ends := [node for node in telling if not node.targets]:
        return Culprit(waiters=waiters, ends=ends, is_stuck=True)
    if feeders := [
        node for node in reached if node.thread and node.has(Kind.PIPE) and waits.feeds_a_queue(node.thread)
    ]:
        return Culprit(waiters=waiters, ends=feeders[:1], is_stuck=True)
    if cycle := _cycle([node for node in telling if not node.has(Kind.CONDITION)]) or _cycle(telling):
        first, *others = sorted(cycle, key=lambda node: node.has(Kind.CONDITION))
        # Threads that only wait for a result, and hold nothing, are in the cycle merely as the last who could act.
        if first.has(Kind.PIPE, Kind.LOCK) and all(_only_awaits_a_result(node) for node in others):
            return Culprit(waiters=waiters, ends=[first], is_stuck=True)
        return Culprit(waiters=waiters, cycle=cycle, is_stuck=True)
    return Culprit(waiters=waiters, ends=(telling or reached)[-1:], is_stuck=True)


def _only_awaits_a_result(node: Node) -> bool:
    frames = filter(waits.is_users, node.thread.frames) if node.thread else ()
    return node.has(Kind.CONDITION) and not any(frame.holds for frame in frames)


def _cycle(nodes: Sequence[Node]) -> list[Node]:
    """Find the same cycle whichever rank timed out first: drop all that lead to none, and walk from the first."""
    inside = set(nodes)
    onward = {node: sum(target in inside for target in node.targets) for node in nodes}
    waiters: dict[Node, list[Node]] = {}
    for node in nodes:
        for target in node.targets:
            waiters.setdefault(target, []).append(node)
    dropped = [node for node in nodes if not onward[node]]
    for node in dropped:
        inside.discard(node)
        for waiter in waiters.get(node, ()):
            onward[waiter] -= 1
            if not onward[waiter]:
                dropped.append(waiter)
    path: dict[Node, int] = {}
    at = next((node for node in nodes if node in inside), None)
    while at is not None and at not in path:
        path[at] = len(path)
        at = next(target for target in at.targets if target in inside)
    return [] if at is None else list(path)[path[at] :]


def native_candidates(culprit: Culprit) -> list[int]:
    """Choose one local process for each place in the code, the culprits first."""
    chosen: dict[object, int] = {}
    for node in (*culprit.ends, *culprit.cycle, *culprit.waiters):
        if node.key and node.thread and node.key[0] == 0:
            chosen.setdefault(waits.users_line(node.thread) if node.thread.frames else node.key, node.key[1])
    return list(dict.fromkeys(chosen.values()))[:_MOST_NATIVE]

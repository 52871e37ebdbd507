"""Group the threads of a job's snapshots by where they are, so that hundreds of ranks fit on a screen."""

import re

from firstfault.collectives.matching import Pending
from firstfault.model.fault import Location, Note
from firstfault.model.stack import StackGroup
from firstfault.model.wording import counted, rank_list
from firstfault.recorded.hangs.graph import Graph, Node, holds_lock_of
from firstfault.recorded.hangs.stuck import call_name, who
from firstfault.stacks import waits
from firstfault.stacks.waits import Kind

_MOST_GROUPS, _MOST_FRAMES, _MOST_LINES = 200, 40, 8


def stack_groups(graph: Graph) -> tuple[list[StackGroup], Note | None]:
    """Return every group, those in the user's code first, and a note that lists only those."""
    job = graph.job
    groups: dict[object, tuple[StackGroup, set[int], Location | None, bool]] = {}
    for key, process in job.processes.items():
        rank = job.rank_above(key)
        for thread in process.threads:
            node = graph.node_of(key, thread)
            what = _awaited(node) if node else waits.wait_of(process, thread).what
            title = waits.thread_title(process, thread)
            if title == "main thread" and key not in job.ranks:
                title = "worker process" if waits.is_spawned(thread) else title if thread.frames else process.name
            frames = waits.own_frames(thread)[:_MOST_FRAMES]
            identity = (
                re.sub(r"\d+", "", title),
                tuple((f.file, f.line) for f in frames) or (not process.threads[0].frames and waits.users_line(thread)),
                re.sub(r"\d+", "", what or ""),
            )
            if identity not in groups:
                places = [Location(f.file, f.line, f.text, f.function) for f in frames]
                group = StackGroup(ranks=[], thread=title, count=0, pid=key[1], host=job.host_of(key[0]), frames=places)
                group.waits_for = what
                is_shown = any(map(waits.is_users, frames)) or (
                    thread.id == key[1] and (key in job.ranks or not frames)
                )
                groups[identity] = group, set(), waits.users_line(thread), is_shown
            group, ranks, *_ = groups[identity]
            group.count += 1
            group.native_frames = group.native_frames or thread.native
            ranks.update([rank.number] if rank else [])
    for group, ranks, *_ in groups.values():
        group.ranks = sorted(ranks)
    ordered = sorted(groups.values(), key=lambda each: (not each[3], not each[0].frames, len(each[1]), each[0].ranks))
    lines = [_line(group, job.spelled(place, with_text=False)) for group, _, place, is_shown in ordered if is_shown]
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES:] = [f"and {len(lines) - _MOST_LINES:,} more, which --json and --html list"]
    total = sum(group.count for group, *_ in ordered)
    note = (
        Note(f"of {counted(total, 'thread')}, those in the program's own code:", "stacks", lines=lines)
        if lines
        else None
    )
    return [group for group, *_ in ordered[:_MOST_GROUPS]], note


def _awaited(node: Node) -> str | None:
    assert node.wait
    if pending := next((each.call for each in node.targets if isinstance(each.call, Pending)), None):
        return pending.call.operation if pending.channel and pending.call else call_name(pending)
    if node.has(Kind.LOCK) and len(node.targets) == 1 and node.thread:
        holder = node.targets[0]
        is_known = node.thread.awaited or not node.is_live or holds_lock_of(holder, node)
        return f"{node.wait.what}, held by {who(holder)}" if is_known else node.wait.what
    return node.wait.what


def _line(group: StackGroup, place: str) -> str:
    is_main = group.thread == "main thread" and group.ranks
    name = ", ".join(filter(None, [rank_list(group.ranks), "" if is_main else group.thread]))
    if group.count > max(len(group.ranks), 1):
        name += f" ({group.count:,})"
    return "   ".join(filter(None, [name, place, f"waiting for {group.waits_for}" if group.waits_for else "running"]))

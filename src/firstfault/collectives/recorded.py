"""Join what each process recorded into the groups of the whole job."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from firstfault.collectives.calls import Call, Direction, Group, Member, Rank, SiteCounts
from firstfault.model.fault import Location
from firstfault.model.wording import rank_list
from firstfault.runfolder.collectives import (
    CHANNELS,
    GROUPS,
    SITES,
    ChannelRow,
    CollectiveTables,
    GroupRow,
    SiteRow,
    folders_with_groups,
)
from firstfault.runfolder.tables import DamagedRecording

_DIRECT = "nccl"  # the world of communicators that a program made itself


class _Side(NamedTuple):
    row: GroupRow
    member: Member
    time: float


def read_groups(run_folders: Sequence[Path], clocks_ahead: Sequence[float], gaps: list[str]) -> list[Group]:
    sides: dict[tuple[object, ...], list[_Side]] = {}
    for run, (path, ahead) in enumerate(zip(run_folders, clocks_ahead, strict=True)):
        for folder in folders_with_groups(path):
            try:
                own = list(_sides_of(CollectiveTables(folder), run, ahead))
            except DamagedRecording as error:
                gaps.append(f"the collectives of process {Path(folder).name.partition('-')[0]} are unusable: {error}")
                continue
            made: Counter[tuple[object, ...]] = Counter()  # a process can destroy a group and make its like again
            for side in own:
                key = side.row.world, side.row.name, side.row.members, side.row.backend, side.row.size
                made[key] += 1
                sides.setdefault((*key, made[key]), []).append(side)
    return [group for alike in sides.values() for group in _incarnations(alike)]


def _sides_of(tables: CollectiveTables, run: int, ahead: float) -> Iterator[_Side]:
    identity, rows = tables.identity(), tables.rows(GROUPS, GroupRow)
    channels: dict[int, dict[tuple[Direction, int], int]] = {}
    for channel in tables.rows(CHANNELS, ChannelRow):
        channels.setdefault(channel.group, {})[_direction(channel.direction), channel.peer] = channel.count
    worlds = [number for number, row in enumerate(rows, 1) if row.backend is None]
    rank = identity.rank if identity.rank >= 0 or not rows else rows[0].position
    for number, row in enumerate(rows, 1):
        if not row.size:  # read while it was being written
            continue
        rank = row.position if row.backend is None else rank
        member = Member(Rank(rank, run, identity.pid), row.count, row.history, partial(_calls, tables, number, ahead))
        member.lines, member.is_inside, member.channels = row.lines, row.inside > 0, channels.get(number, {})
        member.is_current = row.world == _DIRECT or not worlds or number >= worlds[-1]
        member.latest = row.latest / 1e9 - ahead
        member.site_counts = partial(_site_counts, tables, number)
        yield _Side(row, member, row.time / 1e9 - ahead)


def _direction(number: int) -> Direction:
    return Direction(number) if number < len(Direction) else Direction.TO_ALL


def _incarnations(sides: list[_Side]) -> Iterator[Group]:
    """Split the jobs that a script ran one after another, or a launcher restarted: each has every position once."""
    group = None
    for row, member, _ in sorted(sides, key=lambda side: side.time):
        if group is None or row.position in group.members:
            if group:
                yield group
            group = _group_of(row)
        group.members[row.position] = member
        group.is_doubtful |= bool(row.doubtful)
    # One process that drives several devices makes its ranks' calls in any order.
    if group and len({member.rank[1:] for member in group.members.values()}) == len(group.members):
        yield group


def _group_of(row: GroupRow) -> Group:
    if row.world == _DIRECT:
        name = f"NCCL communicator {(row.name or '')[:6]}"
        return Group(name=name, backend=row.backend, size=row.size, positions_are_ranks=False)
    ranks = tuple(int(rank) for rank in row.members.split(",") if rank.isdecimal()) if row.members else None
    label = f"group {(row.name or '')[:8]} ({rank_list(ranks)})" if ranks else None
    return Group(name=label, backend=row.backend, size=row.size, ranks=ranks)


def _calls(tables: CollectiveTables, group: int, ahead: float) -> Iterator[Call]:
    with suppress(DamagedRecording):  # the counts still stand
        for row in tables.newest_calls():
            if row.group == group:
                yield Call(
                    operation=row.operation or "a collective",
                    number=row.number,
                    signature=row.signature,
                    history=row.history,
                    direction=_direction(row.direction),
                    peer=row.peer,
                    tag=row.tag,
                    type=row.type,
                    shape=row.shape[: row.dimensions],
                    elements=row.elements,
                    detail=row.detail,
                    source=row.site or (Location(row.inner_file, row.inner_line) if row.inner_file else None),
                    library=row.inner_file,
                    thread=row.thread,
                    time=row.time / 1e9 - ahead,
                )


def _site_counts(tables: CollectiveTables, group: int) -> SiteCounts:
    try:
        rows = [row for row in tables.rows(SITES, SiteRow) if row.group == group]
    except DamagedRecording:
        return {}
    return {(row.operation or "", Location(row.file, row.line) if row.file else None): row.count for row in rows}

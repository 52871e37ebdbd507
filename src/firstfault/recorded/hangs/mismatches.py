"""Put a disagreement between ranks into words: who called what, from where, and where they parted."""

from collections.abc import Iterator, Sequence

from firstfault.collectives.calls import Direction, Group, Member, described, in_group, numbers_of
from firstfault.collectives.matching import Mismatch, Side, alike
from firstfault.model.cause import Cause, Certainty
from firstfault.model.event import Event
from firstfault.model.fault import Fault, Note, Step
from firstfault.model.stack import CallRow, SideBySide
from firstfault.model.wording import counted, rank_list
from firstfault.recorded.hangs.job import Job

_MOST_SIDES, _MOST_COLUMNS, _ROWS_BEFORE, _ROWS_AFTER, _MOST_SITES = 4, 6, 6, 2, 2
SAME_BRANCH = Step(
    "Make every rank take the same branch. Where it depends on a rank's own data, agree on it first, for example by "
    "all-reducing the decision."
)
_SKIPPED_BACKWARD = Step(
    "Give every rank the same number of backward passes: skip a step on all ranks together (all-reduce the decision), "
    "and give them equally many batches, or train inside `with model.join():`."
)
_DDP_FORWARD = Step(
    "DistributedDataParallel's forward is itself a collective. To run the model on some ranks only, call "
    "`model.module` there."
)
_SAME_SIZE = Step("Give every rank a tensor of the same size and type: pad the short one, as a last batch may need.")
_SAME_GROUPS = Step("Call new_group on every rank for every group, in one order, also on ranks that are not in it.")
_SAME_ORDER = Step("Make every rank run these lines in the same order. Do not iterate over a set, whose order differs.")
_SAME_ROOT = Step("Give every rank the same root, and the same reduction.")
_SAME_TRANSFER = Step("Give the send and its receive the same size, type and tag.")


def ranks_in(members: Sequence[Member]) -> str:
    return rank_list(numbers_of(members))


def mismatch_event(mismatch: Mismatch, job: Job) -> Event:
    sides = _odd_first(mismatch.sides)
    odd, is_alone = sides[0], _is_odd_one_out(sides)
    fault = Fault(cause=Cause.COLLECTIVE_MISMATCH, summary=_summary(mismatch, sides))
    if is_alone:
        rank = odd.members[0].rank
        fault.rank, fault.pid, fault.host = rank.number, rank.pid, job.host_of(rank.run)
    fault.source = job.with_text(odd.call.source) if odd.call else None
    if mismatch.only_order or mismatch.number is None or mismatch.group.is_doubtful:
        fault.certainty = Certainty.INFERRED
    notes = [
        Note(
            f"{described(side.call, mismatch.group)}   {job.spelled(side.call.source)}".strip(), ranks_in(side.members)
        )
        for side in sides[:_MOST_SIDES]
        if side.call
    ]
    is_transfer = odd.call is not None and odd.call.direction is not Direction.TO_ALL
    if not is_transfer and not mismatch.only_order:
        notes += parted(odd.members, sides[-1].members, mismatch.group, job)
    times = [side.call.time for side in sides if side.call and side.call.time]
    return Event(
        fault=fault,
        time=max(times, default=None),
        evidence=notes,
        next_steps=[_SAME_TRANSFER if is_transfer else _advice(mismatch, sides)],
        side_by_side=None if is_transfer else side_by_side(mismatch.group, mismatch.number, job),
    )


def _has_own_line(side: Side, others: Sequence[Side]) -> bool:
    """Return whether the other ranks have never made this side's call."""
    site = side.call and (side.call.operation, side.call.source)
    known = [other.members[0].site_counts() for other in others if other is not side]
    return all(counts and site not in counts for counts in known)


def _odd_first(sides: list[Side]) -> list[Side]:
    return sorted(sides, key=lambda side: (len(side.members), not _has_own_line(side, sides[:_MOST_SIDES])))


def _is_odd_one_out(sides: list[Side]) -> bool:
    if len(sides) != 2 or len(sides[0].members) > 1:
        return False
    return len(sides[1].members) > 1 or (_has_own_line(sides[0], sides) and not _has_own_line(sides[1], sides))


def _summary(mismatch: Mismatch, sides: list[Side]) -> str:
    group, (odd, *_, usual) = mismatch.group, sides
    one, other = ranks_in(odd.members), ranks_in(usual.members)
    if not odd.call or not usual.call:
        return f"{one} and {other} parted in the collectives{in_group(group)} before the oldest that is kept"
    if mismatch.only_order:
        return (
            f"{one} and {other} call {odd.call.operation} from the same lines in another order, which mixes their data"
        )
    if odd.call.direction is not Direction.TO_ALL:
        return f"{one}'s {described(odd.call, group)} does not fit {other}'s {described(usual.call, group)}"
    in_full = odd.call.operation == usual.call.operation
    calls = [described(call, group) if in_full else call.operation for call in (odd.call, usual.call)]
    where = "" if group.is_creation else f", at collective {mismatch.number:,}{in_group(group)}"
    if calls[0] == calls[1]:
        return f"{one} and {other} give {odd.call.operation} outputs of different sizes{where}"
    return f"{one} called {calls[0]} where {other} called {calls[1]}{where}"


def _advice(mismatch: Mismatch, sides: list[Side]) -> Step:
    calls = [side.call for side in sides if side.call]
    if mismatch.group.is_creation:
        return _SAME_GROUPS
    if mismatch.only_order:
        return _SAME_ORDER
    if len({(call.operation, call.source) for call in calls}) == 1:
        return _SAME_SIZE if len({(call.peer, call.detail) for call in calls}) == 1 else _SAME_ROOT
    return advice_for_branch([(call.operation, call.library) for call in calls])


def advice_for_branch(calls: Sequence[tuple[str, str | None]]) -> Step:
    """Choose by each call's operation, and the library file that made it."""
    if any((file or "").endswith(("/autograd/graph.py", "/autograd/__init__.py")) for _, file in calls):
        return _SKIPPED_BACKWARD
    if any(name == "broadcast" and (file or "").endswith("/parallel/distributed.py") for name, file in calls):
        return _DDP_FORWARD
    return SAME_BRANCH


def parted(odd: Sequence[Member], usual: Sequence[Member], group: Group, job: Job) -> Iterator[Note]:
    """Name the lines that both sides ran, but not equally often. A skipped call can show long after it was skipped."""
    if group.is_creation:
        return
    ours, theirs = odd[0].site_counts(), usual[0].site_counts()
    unequal = [site for site in ours if site in theirs and ours[site] != theirs[site] and site[1]]
    for site in unequal[:_MOST_SITES]:
        calls = counted(ours[site], f"{site[0]} call")
        text = f"{ranks_in(odd)} made {calls} from {job.spelled(site[1], with_text=False)}"
        yield Note(f"{text}, and {ranks_in(usual)} made {theirs[site]:,}", "parted")


def side_by_side(group: Group, number: int | None, job: Job) -> SideBySide | None:
    classes = alike(group)
    if number is None or len(classes) < 2:
        return None
    classes = sorted([*sorted(classes, key=len)[: _MOST_COLUMNS - 1], max(classes, key=len)], key=numbers_of)
    classes = [members for at, members in enumerate(classes) if not at or members is not classes[at - 1]]
    rows = []
    for each in range(max(1, number - _ROWS_BEFORE), number + _ROWS_AFTER + 1):
        calls = [members[0].call(each) for members in classes]
        if any(calls):
            texts = [described(call, group) if call else None for call in calls]
            sources = [job.with_text(call.source) if call else None for call in calls]
            rows.append(CallRow(number=each, calls=texts, sources=sources, differs=each == number))
    name = "the creation of groups" if group.is_creation else group.name or "the default group"
    return SideBySide(group=name, columns=list(map(ranks_in, classes)), rows=rows)

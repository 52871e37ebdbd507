"""Build the timeline of the first fault and its consequences, by rank."""

from collections.abc import Sequence

from msgspec.structs import replace

from firstfault.judge.fold import likeness
from firstfault.model.event import Event
from firstfault.model.timeline import Mark, Timeline
from firstfault.model.wording import counted, rank_list

_MOST_LANES, _MOST_KINDS = 16, 6
_LEAST_ZONE_OFFSET = 15 * 60  # seconds

_Party = tuple[int, int | str]  # sorts ranks before hosts, and what has neither last
_NOBODY: _Party = (2, "")


def timeline(first: Event, later: Sequence[Event]) -> Timeline | None:
    """None unless several ranks or hosts are involved."""
    if first.reporter is not None and first.fault.rank is not None:  # one lane for the absent, one for the waiting
        first, later = replace(first, reporter=None), [first, *later]
    parties = sorted({_party(event) for event in (first, *later)})
    if len(set(parties) - {_NOBODY}) < 2:
        return None
    lanes = _lanes(parties, _party(first))
    lane_of = {party: number for number, lane in enumerate(lanes) for party in lane}
    kind_of, kinds = {likeness(first): 0}, [first.fault.summary]
    groups: dict[tuple[int, int], list[Event]] = {}
    for event in later:
        if (alike := likeness(event)) not in kind_of:
            kind_of[alike] = min(len(kind_of), _MOST_KINDS - 1)
            kinds[kind_of[alike] :] = [event.fault.summary if len(kind_of) <= _MOST_KINDS else "other errors"]
        groups.setdefault((lane_of[_party(event)], kind_of[alike]), []).append(event)
    marks = [_mark(lane_of[_party(first)], 0, [first], first)]
    marks += [_mark(lane, kind, events, first) for (lane, kind), events in groups.items()]
    return Timeline(lanes=[_name(lane) for lane in lanes], kinds=kinds, marks=marks)


def _party(event: Event) -> _Party:
    rank, host = event.fault.rank if event.reporter is None else event.reporter, event.fault.host
    return (0, rank) if rank is not None else (1, host) if host else _NOBODY


def _lanes(parties: list[_Party], first: _Party) -> list[list[_Party]]:
    """Neighbours share a lane when there are many, but never with the first to fail."""
    most = -(-len(parties) // _MOST_LANES)
    lanes: list[list[_Party]] = []
    for party in parties:
        if lanes and len(last := lanes[-1]) < most and last[0][0] == party[0] and first not in (party, last[0]):
            last.append(party)
        else:
            lanes.append([party])
    return lanes


def _name(lane: list[_Party]) -> str:
    if ranks := [name for _, name in lane if isinstance(name, int)]:
        listed = rank_list(ranks)
        return listed if "," not in listed and listed[0] == "r" else f"{len(ranks):,} of {ranks[0]}-{ranks[-1]}"
    return counted(len(lane), "host") if len(lane) > 1 else str(lane[0][1]) or "rank not stated"


def _mark(lane: int, kind: int, events: list[Event], first: Event) -> Mark:
    delays = [delay for event in events if (delay := _delay(event, first)) is not None]
    seconds = (round(min(delays), 3), round(max(delays), 3)) if delays else None
    return Mark(lane=lane, kind=kind, count=sum(event.count for event in events), seconds=seconds)


def _delay(event: Event, first: Event) -> float | None:
    if event.time is None or first.time is None:
        return None
    delay = event.time - first.time
    # Logs rarely state their time zone, so a long gap between two kinds of witness may be no more than that.
    return delay if event.witness is first.witness or abs(delay) < _LEAST_ZONE_OFFSET else None

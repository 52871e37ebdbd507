"""Group the tracebacks of ranks that timed out by the line that each was waiting at."""

from collections.abc import Sequence

from msgspec import Struct

from firstfault.logs.job import Hit
from firstfault.model.cause import Cause, Certainty
from firstfault.model.fault import Location, Note
from firstfault.model.wording import rank_list
from firstfault.platforms.host.tracebacks import Traceback, traceback_above
from firstfault.recorded.hangs.mismatches import SAME_BRANCH
from firstfault.recorded.hangs.stuck import TRANSFER_ORDER

_MOST_READ, _MOST_SHOWN = 1024, 6


class Place(Struct):
    source: Location
    operation: str | None
    ranks: set[int]

    @property
    def is_transfer(self) -> bool:
        return self.operation in ("send", "recv")


def places_of(hits: Sequence[Hit]) -> list[Place]:
    """The place with the fewest ranks comes first. A rank counts only where it first failed."""
    places: dict[tuple[str | None, int | None], Place] = {}
    seen = set()
    for hit in hits[:_MOST_READ]:
        rank = hit.event.fault.rank if hit.event else None
        traceback = traceback_above(hit) if rank is not None and rank not in seen else None
        if traceback and rank is not None and (source := traceback.users_frame):
            seen.add(rank)
            places.setdefault((source.file, source.line), Place(source, _operation(traceback), set())).ranks.add(rank)
    return sorted(places.values(), key=lambda place: (len(place.ranks), min(place.ranks)))


def _operation(traceback: Traceback) -> str | None:
    name = None
    for frame in traceback.frames[: traceback.frames.index(traceback.users_frame)] if traceback.users_frame else ():
        if (frame.file or "").endswith("distributed_c10d.py"):
            name = frame.function
        elif frame.function == "backward":
            name = name or "backward"
        elif frame.function == "_distributed_broadcast_coalesced":
            name = "broadcast"
    return name


def add_places(timeouts: Sequence[Hit], places: Sequence[Place], size: int) -> None:
    """If every rank was waiting, none was absent: they were in calls that are not each other's answers."""
    notes = [
        Note(f"{rank_list(place.ranks)} in {place.operation or 'a collective'}, at {place.source}", "waiting")
        for place in places[:_MOST_SHOWN]
    ]
    operations = {place.operation for place in places}
    are_all_known = sum(len(place.ranks) for place in places) == size > 1 and None not in operations
    for event in (hit.event for hit in timeouts if hit.event):
        event.evidence += notes
        fault, odd = event.fault, places[0]
        if are_all_known and operations in ({"send"}, {"recv"}):
            fault.cause, fault.summary = Cause.DEADLOCK, f"every rank is in {odd.operation}, so none can answer another"
            fault.source, event.next_steps = min(places, key=lambda place: min(place.ranks)).source, [TRANSFER_ORDER]
        elif are_all_known and len(operations) > 1 and not any(place.is_transfer for place in places):
            usual = next(place for place in reversed(places) if place.operation != odd.operation)
            sides = (f"{rank_list(place.ranks)} in {place.operation}" for place in (odd, usual))
            fault.cause, fault.summary = (
                Cause.COLLECTIVE_MISMATCH,
                f"the ranks timed out in different calls: {', '.join(sides)}",
            )
            fault.source, event.next_steps = odd.source, [SAME_BRANCH]
            fault.rank = min(odd.ranks) if len(odd.ranks) == 1 < len(usual.ranks) and len(places) == 2 else None
        else:
            continue
        fault.certainty, fault.host, fault.pid = Certainty.INFERRED, None, None
        event.evidence = [note for note in event.evidence if note.label != "silent"]

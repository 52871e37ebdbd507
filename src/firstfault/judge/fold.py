"""Deduplicate repeated reports into one note with a count."""

import re
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from firstfault.model.event import Event
from firstfault.model.fault import Fault, Note
from firstfault.model.label import Label
from firstfault.model.tag import Tag
from firstfault.model.wording import rank_list

_NUMBERS = re.compile(r"\b(?:0x[0-9a-f_]+|\d[\d.,]*)(?: ?[KMGT]i?B| bytes)?")


def likeness(event: Event) -> tuple[object, ...]:
    return likeness_of(event.fault)


def likeness_of(fault: Fault) -> tuple[object, ...]:
    """Return a deduplication key, equal for the same fault on another rank or at another moment."""
    return fault.cause, fault.code, fault.kernel, _NUMBERS.sub("", fault.summary)


def folded(events: Iterable[Event]) -> list[Note]:
    groups: dict[tuple[object, ...], list[Event]] = {}
    for event in events:
        groups.setdefault(likeness(event), []).append(event)
    return [_note(group) for group in groups.values()]


def _note(group: Sequence[Event]) -> Note:
    fault = group[0].fault
    where = rank_list({event.reporter for event in group if event.reporter is not None}) or ranks_of(group)
    text = f"{fault.summary}, on {where}" if where else fault.summary
    label = Label.CAPPED if Tag.CAPPED in group[0].tags else None
    return Note(text, label, log=fault.log, count=sum(event.count for event in group))


def folded_notes(notes: Iterable[Note]) -> list[Note]:
    groups: dict[str, Note] = {}
    for note in notes:
        group = groups.setdefault(_NUMBERS.sub("", note.text), replace(note, count=0))
        group.count += note.count
    return list(groups.values())


def ranks_of(events: Iterable[Event]) -> str:
    return rank_list({event.fault.rank for event in events if event.fault.rank is not None})

"""Adds a card's memory and architecture to a vague device error, if the log names the card."""

import re

from firstfault.logs.catalogue import Catalogue
from firstfault.logs.job import Log
from firstfault.model.cause import Certainty
from firstfault.model.fault import Note

_MAKER = r"(?:GeForce|Tesla|NVIDIA)[ -](?:GeForce )?"


def card_note(log: Log, catalogue: Catalogue) -> Note | None:
    """Return nothing where the log names several kinds of card, since the error may be of any."""
    if not (table := catalogue.content.table.get("cards")):
        return None
    text = b"\n".join((log.head, log.tail.before if log.tail else b"")).decode(errors="replace")
    names = set(re.findall(table.spelt_out(_MAKER + r"({names})(?![0-9A-Z])"), text))
    if len(names) != 1:
        return None
    row = next(row for row in table.rows if row.name in names)
    return Note(f"the log names the {row.name}, which usually has {row.means}", "card", Certainty.INFERRED)

"""MindSpore names the node whose task failed, and the Python lines that made it."""

import re
from collections.abc import Sequence

from firstfault.logs.job import Hit
from firstfault.model.fault import Location

_FRAME = re.compile(r"In file (\S+?)(?::(\d{1,9})|\((\d{1,9})\))\S*/\s+(.*)/$")
_INSTALLED = re.compile(r"[/\\](?:site|dist)-packages[/\\]")
_DEEPEST_STACK = 30
_SAME_REPORT = 200  # lines
_MOST_READ = 64


def name_nodes(hits: Sequence[Hit]) -> None:
    """Give them to CANN's own account of that task, which is more exact but knows neither."""
    for named in [hit for hit in hits if hit.signature.id == "ascend.failed-node"][:_MOST_READ]:
        frame = _users_frame(named)
        for hit in named.log.hits:
            near = abs(hit.line.number - named.line.number) <= _SAME_REPORT and hit.line.pid in (None, named.line.pid)
            if near and hit.event and (hit is named or hit.signature.id.startswith("ascend.")):
                hit.event.fault.operator = hit.event.fault.operator or named.fields["kernel"]
                hit.event.fault.launched_from = hit.event.fault.launched_from or frame


def _users_frame(hit: Hit) -> Location | None:
    """The innermost frame comes first."""
    for line in hit.after(_DEEPEST_STACK):
        if line.level:
            break
        if (frame := _FRAME.search(line.text)) and not _INSTALLED.search(frame[1]):
            return Location(frame[1], int(frame[2] or frame[3]), frame[4].strip())
    return None

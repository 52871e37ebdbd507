"""Attribute a console error to its process, device and rank, which torch_npu's exception names."""

import re
from collections.abc import Sequence

from firstfault.logs.job import Hit
from firstfault.logs.lines import Line
from firstfault.model.fault import Fault
from firstfault.model.tag import Tag

_STATUS = re.compile(r"\(PID:(\d{1,9}), Device:(-?\d{1,9}), RankID:(-?\d{1,9})\)")
_OWN_PID = re.compile(r"\[PID: ?(\d{1,9})\]")
_STACK_HEADING = re.compile(r"E[0-9A-Z]9999: Inner Error|NPU warning, error code")
_PLOG_LINE = re.compile(r"\[[A-Z]+\] ?[A-Z]+\(")
_GLOBAL_RANK = re.compile(r"\[rank\d+\]")
_NEARBY = 8  # lines
_MOST_ATTRIBUTED = 5000


def attribute(hits: Sequence[Hit]) -> None:
    """`hits` are all of the job's, since the program's own exceptions end with that line too."""
    statuses = {
        (id(hit.log), status[1]): hit.line
        for hit in hits
        if hit.signature.id == "torch-npu.exit" and (status := _STATUS.search(hit.line.text))
    }
    for hit in hits[:_MOST_ATTRIBUTED]:
        if hit.event is None or _PLOG_LINE.match(hit.line.text):
            continue
        pid = _OWN_PID.search(hit.line.text)
        line = (pid and statuses.get((id(hit.log), pid[1]))) or _nearest(hit, pid[1] if pid else None)
        if line:
            _take(hit.event.fault, line, on_device=Tag.EXCEPTION not in hit.event.tags)


def _nearest(hit: Hit, pid: str | None) -> Line | None:
    """The status follows an exception's first line, and comes before CANN's messages."""
    is_exception = hit.event is not None and Tag.EXCEPTION in hit.event.tags
    above = list(hit.before(0 if is_exception else _NEARBY))
    for line in (*hit.after(1), *above):
        if (status := _STATUS.search(line.text)) and line.pid == hit.line.pid:
            return line if pid in (None, status[1]) else None
        if line.rank is not None and line in above and _STACK_HEADING.search(line.text):
            return line  # A warning has its rank on its first line only.
    return None


def _take(fault: Fault, line: Line, *, on_device: bool) -> None:
    status = _STATUS.search(line.text)
    device, rank = (int(status[2]), int(status[3])) if status else (-1, -1)
    if fault.rank is None:
        fault.rank = line.rank
    # A server's prefix may count its workers within one engine, while RankID counts through the job.
    if rank >= 0 and (fault.rank is None or (status and not _GLOBAL_RANK.search(line.text) and line.pid)):
        fault.rank = rank
    if device >= 0 and on_device and fault.device is None:
        fault.device = device

"""Work out which rank a plog belongs to. CANN's errors never say."""

import re
from collections.abc import Sequence

from firstfault.logs.job import Hit
from firstfault.model.cause import Cause, Certainty
from firstfault.model.fault import Note

_LOG_KIND_FOLDERS = re.compile(r"(?:(?:debug|run)[/\\])?(?:(?:plog|device-\d+)[/\\])?[^/\\]*$")
_PID_IN_NAME = re.compile(r"(?:plog|device)-(\d+)_\d+\.log")


def process_folder(name: str) -> str:
    """The folder that one host's debug and run logs share. Process ids repeat between hosts."""
    return _LOG_KIND_FOLDERS.sub("", name, count=1)


def attribute(hits: Sequence[Hit]) -> None:
    # A process joins many groups, and its rank in the largest is its rank in the job.
    joined: dict[tuple[str, str], tuple[int, int]] = {}
    for hit in hits:
        if hit.signature.id == "ascend.rank" and len(hit.fields["size"] + hit.fields["rank"]) < 19:
            size, rank = int(hit.fields["size"]), int(hit.fields["rank"])
            if size > joined.get(_process(hit), (0, 0))[0]:
                joined[_process(hit)] = (size, rank)
    for hit in hits:
        if hit.event and _process(hit) in joined and hit.line.rank is None:
            hit.event.fault.rank = joined[_process(hit)][1]
    if joined:
        _blame_silent_rank(hits, max(size for size, _ in joined.values()))


def _process(hit: Hit) -> tuple[str, str]:
    """The device's side of a process has an id of its own, but its log is named after the host's."""
    name = hit.log.source.name
    in_name = _PID_IN_NAME.search(name)
    return process_folder(name), in_name[1] if in_name else str(hit.line.pid)


def _blame_silent_rank(hits: Sequence[Hit], size: int) -> None:
    """If every rank but one timed out, they were waiting for that one."""
    waiting = [hit.event for hit in hits if hit.event and hit.event.fault.cause is Cause.COLLECTIVE_TIMEOUT]
    reported = {event.fault.rank for event in waiting}
    if size < 3 or None in reported or len(reported) != size - 1:
        return
    silent = next(rank for rank in range(size) if rank not in reported)
    for event in waiting:
        event.fault.rank, event.fault.pid, event.fault.device = silent, None, None
        text = f"rank {silent} is the only one of {size} that reported no timeout"
        event.evidence.append(Note(text, "silent", Certainty.INFERRED))

"""Reread the parts of the logs that hold one task's tensors, arguments, allocations and registers.

The scan folds lines that differ only in their numbers, and here every number counts.
"""

import re
from collections.abc import Iterator, Sequence

from firstfault.logs.job import Hit, Job, Log
from firstfault.logs.lines import Line
from firstfault.platforms.ascend.log_parsing import black_box as firmware
from firstfault.platforms.ascend.log_parsing.allocations import Allocations
from firstfault.platforms.ascend.log_parsing.black_box import BlackBox
from firstfault.platforms.ascend.log_parsing.ranks import process_folder
from firstfault.platforms.ascend.log_parsing.sightings import Sighting

_DETAIL = re.compile(rb"\[AIC_INFO\] |\[Dump\]\[Exception|tilingKey = |kernel execut")
_ALLOCATION = re.compile(rb"DevMalloc|DevFree|AtomicLaunchKernelWithFlag_")
# These lines say which task the lines under them are about.
_TASK = re.compile(r"(?:kernel execut\w+ failed|\[AIC_INFO\] node_name:).*?\bstream_id[=:](\d+).*?\btask_id[=:](\d+)")
_LONGEST_LINE = 1 << 16
_MOST_DETAIL = 16 << 20  # bytes of one log
_MOST_BLACK_BOX = 32 << 20  # the UB of 32 cores, in hexadecimal
_SKIP = 1 << 20


def add(sighting: Sighting, job: Job) -> None:
    incident = sighting.incident
    logs = [log for log in job.logs if _is_same_process(log, sighting)]
    for log in logs:
        _add_details(sighting, [hit for hit in log.hits if hit.signature.id == "ascend.detail"])
    for log in logs:
        _add_allocations(sighting, [hit for hit in log.hits if hit.signature.id == "ascend.allocation"])
    incident.atomic_overflow = bool(job.of("ascend.atomic-overflow"))
    for hit in job.of("ascend.black-box") if incident.black_box is None else ():
        if (hit.fields["stream"], hit.fields["task"]) == (str(incident.stream), str(incident.task)):
            box = black_box(hit)
            if box and any(_is_same_code(state.registers, sighting) for state in box.cores):
                incident.black_box = box
                break
    if incident.black_box and not incident.cores:
        incident.cores = [state.report(incident.black_box.device) for state in incident.black_box.cores]


def black_box(hit: Hit) -> BlackBox | None:
    lines = (raw.decode(errors="replace") for _, raw in _stretch(hit.log, hit.position, hit.position + _MOST_BLACK_BOX))
    return firmware.read(lines, hit.location)


def _is_same_code(registers: dict[str, int], sighting: Sighting) -> bool:
    """Every run numbers its streams and tasks alike, and the device's clock is not the host's."""
    cores = sighting.incident.cores
    return not cores or any(core.registers.get("current") == registers.get("CURRENT_PC") for core in cores)


def _is_same_process(log: Log, sighting: Sighting) -> bool:
    """A process writes its errors under debug/, and the tensors of the failed task under run/."""
    own, pid = sighting.hit.log, sighting.hit.line.pid
    if log is own:
        return True
    same_host = process_folder(log.source.name) == process_folder(own.source.name)
    return sighting.in_plog and same_host and any(hit.line.pid == pid for hit in log.hits)


def _add_details(sighting: Sighting, hits: Sequence[Hit]) -> None:
    if not hits:
        return
    incident, anchor = sighting.incident, sighting.hit
    start, end = hits[0].position, max(hit.last_position for hit in hits)
    own = hits[0].log is anchor.log
    if own and anchor.position - start > _MOST_DETAIL // 2:
        start = anchor.position
    ours = False
    for position, line in _lines(hits[0], min(start, anchor.position) if own else start, end, _DETAIL, _MOST_DETAIL):
        if not line.same_writer(anchor.line):
            continue
        if task := _TASK.search(line.text):
            ours = (task[1], task[2]) == (str(incident.stream), str(incident.task))
        if ours or (own and incident.task is None and position > anchor.position):
            incident.absorb(line.text)


def _add_allocations(sighting: Sighting, hits: Sequence[Hit]) -> None:
    if not hits:
        return
    incident, anchor = sighting.incident, sighting.hit
    allocations = incident.allocations = incident.allocations or Allocations()
    end = max(hit.last_position for hit in hits)
    for _, line in _lines(hits[0], hits[0].position, end, _ALLOCATION, end + 1):
        if line.same_writer(anchor.line) and line.time and anchor.line.time and line.time <= anchor.line.time:
            allocations.absorb(line.text)
            incident.cleared = incident.cleared or f"AtomicLaunchKernelWithFlag_{incident.node}" in line.text


def _lines(hit: Hit, start: int, last: int, wanted: re.Pattern[bytes], most: int) -> Iterator[tuple[int, Line]]:
    for position, raw in _stretch(hit.log, start, min(last, start + most)):
        if wanted.search(raw):
            yield from ((position, line) for line in hit.surroundings.reader.read(raw, 0))


def _stretch(log: Log, start: int, last: int) -> Iterator[tuple[int, bytes]]:
    """The lines that begin between two positions. The scan has already reported a log that is damaged."""
    try:
        with log.source.open() as stream:
            position = stream.seek(start) if not log.source.compressed and stream.seekable() else 0
            while position < start and (skipped := stream.read(min(start - position, _SKIP))):
                position += len(skipped)
            while position <= last and (raw := stream.readline(_LONGEST_LINE)):
                yield position, raw
                position += len(raw)
    except OSError:
        return

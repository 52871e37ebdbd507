"""Find the rank of an error whose line has no rank prefix, from its text or an MPI launcher's."""

import re

from firstfault.logs.job import Hit, Log
from firstfault.logs.lines import whole_number
from firstfault.model.cause import Cause
from firstfault.model.event import Role, Witness
from firstfault.model.tag import Tag

_LINES_BEFORE_LAUNCHER = 150
# Only the default process group's ranks are the job's.
_OWN_RANK = re.compile(r"(?i)\[(?:PG (?:ID )?0 [^\]]*)?rank[ :=_]?(\d+)\]|^\W*rank[ =](\d+)(?: of \d+|/\d+)?[:,] ")
_TASK_LABEL = re.compile(r" *(\d+): ")


def add_ranks(log: Log) -> None:
    named = [hit for hit in log.hits if hit.signature.id == "host.failed-rank"]
    has_own_launcher = any(hit.line.rank is not None or hit.signature.id.startswith("torchrun.") for hit in log.hits)
    only = named[0] if len({hit.fields.get("rank") or hit.fields["task"] for hit in named}) == 1 else None
    for hit in log.hits:
        event = hit.event
        if not event or event.witness is not Witness.JOB_LOG or event.fault.rank is not None:
            continue
        if event.fault.cause is Cause.COLLECTIVE_TIMEOUT:  # the rank that reports it is not the one to blame
            continue
        if own := _OWN_RANK.search(hit.line.message):
            event.fault.rank = whole_number(own[1] or own[2])
        elif only and not has_own_launcher and event.role is not Role.HINT and Tag.VICTIM not in event.tags:
            event.fault.rank = _launchers_rank(hit, only)


def _launchers_rank(hit: Hit, report: Hit) -> int | None:
    if not 0 <= report.line.number - hit.line.number <= _LINES_BEFORE_LAUNCHER:
        return None
    label = _TASK_LABEL.match(hit.line.text)
    is_that_task = label is not None and label[1] == report.fields.get("task")
    return whole_number(report.fields.get("task" if is_that_task else "rank"))

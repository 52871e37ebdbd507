"""Drop log lines that look like errors but are harmless."""

import re
from collections.abc import Sequence

from firstfault.logs.job import Hit, Job
from firstfault.platforms.ascend.kinds import NpuKind

# asys collects these from the whole machine, for as far back as they go.
_MACHINE_LOG = re.compile(r"dfx[/\\]log[/\\](?:host[/\\](?:message|install|driver)|device)[/\\]")
_QUIET_PLOG_LINE = re.compile(r"\[(?:DEBUG|INFO|WARNING|EVENT|TRACE)\] ?[A-Z]+\(\d+,[^,)]*\):")


def drop(job: Job, hits: Sequence[Hit]) -> list[Hit]:
    """Returns those of the Ascend `hits` that are left."""
    dropped = {
        id(hit)
        for log in job.logs
        if _MACHINE_LOG.search(log.source.name)
        for hit in log.hits
        if _is_in_the_jobs_words(hit)
    }
    # CANN lists its error codes while starting, and notes the failures of calls that it goes on to retry.
    dropped |= {
        id(hit)
        for hit in hits
        if _is_in_the_jobs_words(hit)
        and not (hit.signature.any_level and NpuKind.LINK in hit.signature.kinds)
        and _QUIET_PLOG_LINE.match(hit.line.text)
    }
    if dropped:
        for log in job.logs:
            log.hits = [hit for hit in log.hits if id(hit) not in dropped]
        job.hits = [hit for hit in job.hits if id(hit) not in dropped]
    return [hit for hit in hits if id(hit) not in dropped]


def _is_in_the_jobs_words(hit: Hit) -> bool:
    return hit.signature.witness == "job" and hit.signature.role != "fact"

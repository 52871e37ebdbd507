"""Work out which rank each error belongs to, and which rank a collective was waiting for."""

from firstfault.logs.job import Hit, Job, Log
from firstfault.logs.lines import whole_number
from firstfault.model.cause import Action, Cause, Certainty
from firstfault.model.event import Role, Witness
from firstfault.model.fault import Note, Step
from firstfault.model.tag import Tag
from firstfault.model.wording import rank_list
from firstfault.platforms.pytorch.out_of_memory import classify

_SUMMARY_ENTRY = "torchrun.summary-entry"
_WORKER_ENDED = ("torchrun.worker-failed", "torchrun.worker-signalled")
_LONGEST_REPORT = 400  # lines from a heading to the error that it introduces
_LARGEST_JOB = 1 << 20
_WITHOUT_NCCL = Step(
    "Find what the missing rank was doing: a slow step that only it runs, or a different number of batches. Under "
    "`firstfault run`, the verdict has every rank's collectives and stacks.",
    action=Action.RUN,
)


def refine(job: Job) -> None:
    everywhere = _ranks_by_pid(job.hits)
    for log in job.logs:
        known = everywhere | _ranks_by_pid(log.hits) if len(job.logs) < 64 else everywhere
        for hit in log.hits:
            if hit.event and hit.event.fault.rank is None and hit.event.fault.pid in known:
                hit.event.fault.rank = known[hit.event.fault.pid or 0]
        _take_rank_from_heading(log)
        _take_rank_from_aftermath(log, known)
    for hit in job.of("torch.out-of-memory"):
        classify(hit)
    if timeouts := [hit for hit in job.of("torch.collective-timeout") if hit.event]:
        _blame_silent_rank(job, timeouts)


def _ranks_by_pid(hits: list[Hit]) -> dict[int, int]:
    ranks = {hit.line.pid: hit.line.rank for hit in hits if hit.line.pid and hit.line.rank is not None}
    entries = (hit.fields for hit in hits if hit.signature.id == _SUMMARY_ENTRY and "pid" in hit.fields)
    return ranks | {int(fields["pid"][:18]): int(fields["rank"][:18]) for fields in entries}


def _take_rank_from_heading(log: Log) -> None:
    """A launcher's summary quotes each worker's traceback under its rank."""
    heading = None
    for hit in log.hits:
        if hit.signature.id in (_SUMMARY_ENTRY, "torch.spawned-process"):
            heading = hit
        elif heading and hit.event and hit.event.fault.rank is None:
            quoted = heading.signature.id != _SUMMARY_ENTRY or hit.line.text.startswith("  ")
            if quoted and hit.line.number - heading.line.number < _LONGEST_REPORT:
                hit.event.fault.rank = whole_number(heading.fields["rank"])


def _take_rank_from_aftermath(log: Log, ranks: dict[int, int]) -> None:
    """A kernel's or a C library's message has no prefix. It is the rank's that fails next, or that exits first."""
    following = first_to_exit = None
    for hit in reversed(log.hits):
        event = hit.event
        if hit.signature.id in _WORKER_ENDED:
            pid = whole_number(hit.fields.get("pid"))
            following = first_to_exit if pid is None else ranks.get(pid)
        elif hit.signature.id == _SUMMARY_ENTRY:  # a summary's last entry is the worker that failed first
            first_to_exit = whole_number(hit.fields["rank"]) if first_to_exit is None else first_to_exit
        elif not event or event.witness is not Witness.JOB_LOG or event.role is Role.HINT:
            continue
        elif event.fault.cause is Cause.KILLED or Tag.VICTIM in event.tags:
            following = None if event.fault.cause is Cause.COLLECTIVE_TIMEOUT else following
        elif hit.line.rank is not None:
            following = hit.line.rank
        elif event.fault.rank is None and event.fault.pid is None:
            event.fault.rank = following


def _blame_silent_rank(job: Job, timeouts: list[Hit]) -> None:
    from firstfault.platforms.pytorch.waiting_ranks import add_places, places_of  # slow to import

    places = places_of(_waiting_in_gloo(job, timeouts))
    waiting = {rank for hit in timeouts if (rank := _own_rank(hit)) is not None}
    placed = {rank for place in places for rank in place.ranks}
    # If all the ranks are in one collective, the one that did not time out in it came too late.
    if (
        len({p.operation for p in places}) > 1
        or len(placed) < _world_size(job, placed)
        or any(place.is_transfer for place in places)
    ):
        waiting |= placed
    _demote_later_errors(job, timeouts, waiting)
    named = next((hit for hit in job.hits if "absent" in hit.fields), None)
    size = _world_size(job, waiting)
    # The watchdog aborts its process, so a rank that died of SIGABRT was waiting too, though its output is not here.
    aborted = {whole_number(hit.fields["rank"]) for hit in job.of(_SUMMARY_ENTRY) if hit.fields.get("status") == "-6"}
    silent = set(range(size)) - waiting - aborted
    culprit, note = None, None
    if named:
        culprit = whole_number(named.fields["absent"])
        note = Note(f"rank {culprit} did not join the collective", "silent", log=named.location)
    elif waiting and silent and (len(silent) == 1 or len(silent) <= len(waiting)):
        culprit = min(silent) if len(silent) == 1 else None
        text = f"{rank_list(waiting)} timed out waiting and {rank_list(silent)} did not, so never arrived"
        note = Note(text, "silent", Certainty.INFERRED)
    for hit in timeouts:
        assert hit.event
        hit.event.reporter, hit.event.fault.rank = _own_rank(hit), culprit
        if culprit is not None:
            hit.event.fault.summary += f", waiting for rank {culprit}"
            hit.event.fault.host = hit.event.fault.pid = None
            hit.event.fault.certainty = Certainty.OBSERVED if named else Certainty.INFERRED
        hit.event.evidence.append(note or _no_culprit(waiting))
        if _is_gloos(hit):
            hit.event.next_steps = [_WITHOUT_NCCL]
    if places:
        add_places(timeouts, places, size if culprit is None else 0)


def _is_gloos(hit: Hit) -> bool:
    return "gloo" in hit.line.text.lower() or "gloo_wait" in hit.fields


def _waiting_in_gloo(job: Job, timeouts: list[Hit]) -> list[Hit]:
    """The first rank to time out closes its connections, so others that were waiting see that and not a timeout."""
    lost = (hit for hit in job.hits if hit.event and hit.event.fault.cause is Cause.NETWORK and _is_gloos(hit))
    # A rank that comes late also finds its connections closed, but usually after the launcher has reported.
    ends = {hit.log.source.name: hit.position for hit in reversed(job.of(*_WORKER_ENDED))}
    return [*timeouts, *(hit for hit in lost if hit.position < ends.get(hit.log.source.name, hit.position + 1))]


def _no_culprit(waiting: set[int]) -> Note:
    seen = f"{rank_list(waiting)} timed out, and " if waiting else ""
    return Note(f"{seen}these logs do not single out a rank that never arrived", "silent")


def _own_rank(hit: Hit) -> int | None:
    assert hit.event
    return whole_number(hit.fields.get("group_rank")) if hit.event.fault.rank is None else hit.event.fault.rank


def _demote_later_errors(job: Job, timeouts: list[Hit], waiting: set[int]) -> None:
    """A rank that gives up on a collective goes on with garbage, so what it raises next means nothing."""
    first: dict[str, int] = {}
    for hit in timeouts:
        first.setdefault(hit.log.source.name, hit.position)
    for hit in job.hits:
        event = hit.event
        if not event or event.witness is not Witness.JOB_LOG or event.fault.cause is Cause.COLLECTIVE_TIMEOUT:
            continue
        later = hit.position > first.get(hit.log.source.name, hit.position)
        waited = event.fault.rank is None or event.fault.rank in waiting
        if later and waited and event.role is not Role.HINT and Tag.OUT_OF_MEMORY_KILL not in event.tags:
            event.role, event.tags = Role.SYMPTOM, event.tags - {Tag.STICKY, Tag.NCCL_REASON}


def _world_size(job: Job, waiting: set[int]) -> int:
    """0 where the logs do not show it."""
    stated = [whole_number(hit.fields["size"]) or 0 for hit in job.of("torch.world-size")]
    seen = {
        *waiting,
        *(log.rank for log in job.logs),
        *(whole_number(h.fields["rank"]) for h in job.of(_SUMMARY_ENTRY)),
    }
    highest = max((rank + 1 for rank in seen if rank is not None), default=0)
    workers = len({hit.fields.get("pid") for hit in job.of("torchrun.stopping-peer", *_WORKER_ENDED)} - {None})
    size = max(*stated, workers, highest, 0)
    # Ranks 1 and 2 alone may be a fragment of a larger job; ranks 1 to 7 hardly are.
    shown = size in stated or size == workers or size % 4 == 0 or size == sum(log.rank is not None for log in job.logs)
    return size if shown and size <= _LARGEST_JOB else 0

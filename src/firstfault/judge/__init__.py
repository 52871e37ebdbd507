"""Choose the first fault among the events, and build the verdict."""

from collections.abc import Sequence
from itertools import pairwise

from msgspec.structs import replace

from firstfault.judge.first import Link, different_processes, explains, kinds, same_fault, trace
from firstfault.judge.fold import folded, folded_notes, likeness, ranks_of
from firstfault.judge.order import earliest, far_apart, precedes
from firstfault.judge.timeline import timeline
from firstfault.model.cause import ABOUT_PEERS, IN_A_KERNEL, Certainty, Outcome
from firstfault.model.event import Caveat, Event, Findings, Role, Rule, Witness
from firstfault.model.fault import Fault, Note, Step
from firstfault.model.label import Label
from firstfault.model.tag import Tag
from firstfault.model.verdict import Verdict

_MOST_NOTES = 100
_MOST_SUSPECTS = 5
_INHERITED = ("rank", "host", "kernel", "launched_from")
# Errors that say only that something else failed, or that the job ended.
_AFTERMATH = {Tag.VICTIM, Tag.VAGUE, Tag.CATCH_ALL, Tag.SIGNALLED, Tag.ENDED, Tag.DEATH}
_FIND_MORE = (
    "Look for the reason in the job's other logs: every rank's standard error, and the kernel's log (dmesg) on its "
    "hosts. Give them all to one `firstfault explain`"
)


def judge(findings: Findings, exit_status: int | None = None) -> Verdict:
    """Pick the first fault. `exit_status` is the job's, where it is known."""
    live = [event for event in findings.events if _counts(event, exit_status)]
    verdict = Verdict(
        outcome=Outcome.CLEAN,
        summary="no fault in " + (", ".join(dict.fromkeys(findings.checked)) or "the evidence"),
        not_checked=list(dict.fromkeys(findings.gaps + findings.not_checked)),
        next_steps=list(findings.next_steps),
        stacks=findings.stacks,
        exit_status=exit_status,
    )
    accounted = {id(event) for event in findings.events if Tag.LAST_RESORT in event.tags}
    if chain := trace(live, findings.rules):
        told = [event for event in live if id(event) not in accounted or event is chain[-1][0]]
        accounted |= _blame(verdict, chain, told, findings)
    elif exit_status != 0 and (findings.failures or findings.suspects):
        _give_up(verdict, findings)
    elif findings.gaps:
        verdict.outcome, verdict.summary = Outcome.INCONCLUSIVE, findings.gaps[0]
    elif exit_status:
        verdict.outcome = Outcome.INCONCLUSIVE
        verdict.summary = f"the program failed with status {exit_status}, for no reason that firstfault knows"
    for caveat in findings.caveats:
        _mention(verdict, caveat)
    others = (event for event in findings.events if id(event) not in accounted)
    verdict.warnings += findings.warnings + folded(others)[:_MOST_NOTES]
    return verdict


def _mention(verdict: Verdict, caveat: Caveat) -> None:
    if verdict.fault:
        verdict.warnings += [replace(note, text=caveat.headline) for note in caveat.evidence]
    elif caveat.is_stall and verdict.outcome is Outcome.CLEAN:
        verdict.outcome, verdict.summary = Outcome.INCONCLUSIVE, caveat.headline
    elif caveat.evidence or verdict.outcome is Outcome.CLEAN:
        verdict.summary += f"; {caveat.headline}"
    if not verdict.fault:
        verdict.evidence += caveat.evidence
        verdict.next_steps = list(dict.fromkeys(caveat.next_steps + verdict.next_steps))


def _counts(event: Event, exit_status: int | None) -> bool:
    if exit_status == 0:
        if Tag.OWN_VERDICT in event.tags:
            return event.role is not Role.HINT and not event.outlived
        return event.role is Role.FAULT and event.witness is not Witness.JOB_LOG
    return not event.outlived


def _blame(verdict: Verdict, chain: Sequence[Link], live: Sequence[Event], findings: Findings) -> set[int]:
    """Fill in the verdict for a fault. Returns the events that it accounts for."""
    first = chain[-1][0]
    verdict.outcome, verdict.summary, verdict.fault = Outcome.FAULT, first.fault.summary, _completed(chain)
    verdict.evidence, verdict.reproducer, verdict.comparison = list(first.evidence), first.reproducer, first.comparison
    verdict.memory = first.memory
    verdict.side_by_side = first.side_by_side
    verdict.next_steps = list(dict.fromkeys(first.next_steps + verdict.next_steps))

    alike = likeness(first)
    repeats = [event for event in live if event.witness is first.witness and likeness(event) == alike]
    ranks = {event.fault.rank for event in repeats} - {None}
    if verdict.fault.rank is None and len(ranks) == 1 and len({e.fault.pid for e in repeats} - {None}) <= 1:
        (verdict.fault.rank,) = ranks  # one process reported it twice, once with its rank
    if len(ranks) > 1:
        verdict.evidence.append(Note(f"the same on {ranks_of(repeats)}", Label.REPEATED))
    elif (count := sum(event.count for event in repeats)) > 1:
        verdict.evidence.append(Note(f"reported {count:,} times", Label.REPEATED))
    for (effect, _), (_, rule) in pairwise(chain):
        if rule and effect.fault.cause is not first.fault.cause:
            text = f'it explains "{effect.fault.summary}": {rule.because}'
            verdict.evidence.append(Note(text, "why first", Certainty.INFERRED, effect.fault.log))
            break

    echoes = _echoes(first, live)
    if echoes:
        _add_echo(verdict, earliest(echoes))
    same, explained = set(map(id, repeats + echoes)), {id(event) for event, _ in chain}
    followers = [e for e in live if id(e) not in same and (id(e) in explained or _follows(e, first, findings.rules))]
    verdict.consequences = (folded(followers) + folded_notes(findings.failures))[:_MOST_NOTES]
    later = [event for event in repeats if event is not first] + followers
    verdict.timeline = timeline(replace(first, fault=verdict.fault), later)
    return same | set(map(id, followers))


def _echoes(first: Event, live: Sequence[Event]) -> list[Event]:
    """Find the log lines in which the program reports a fault that the recorder also saw."""
    if first.witness is not Witness.RECORDER:
        return []
    logged = (event for event in live if event.witness is Witness.JOB_LOG and event.fault.log)
    return [e for e in logged if same_fault(first, e) and not different_processes(first, e) and e.role is not Role.HINT]


def _add_echo(verdict: Verdict, echo: Event) -> None:
    """Merge a log's report into the recorder's: add only its line, and a framework's own figures."""
    assert verdict.fault
    verdict.fault.log = verdict.fault.log or echo.fault.log
    if (verdict.memory and verdict.fault.source) or verdict.fault.index:
        return  # the framework has given its own, fuller account
    verdict.evidence += [note for note in echo.evidence if note.label == Label.DETAIL]
    if Tag.ASYNCHRONOUS in echo.tags and verdict.fault.kernel:
        verdict.evidence += [note for note in echo.evidence if note.label == Label.SURFACED]


def _completed(chain: Sequence[Link]) -> Fault:
    """The first fault, with what the same process's later reports add about where it happened."""
    fault = replace(chain[-1][0].fault)
    for (effect, _), (_, rule) in reversed(list(pairwise(chain))):
        if not rule or not rule.same_process:
            break
        for name in _INHERITED:
            if getattr(fault, name) is None:
                setattr(fault, name, getattr(effect.fault, name))
    return fault


def _follows(event: Event, first: Event, rules: Sequence[Rule]) -> bool:
    """Return whether an event is an effect of the first fault. Coming later is not enough."""
    if far_apart(event, first):
        return False
    if event.role is Role.HINT:  # only a driver's clearing up, on the device that faulted
        same_device = event.fault.device is not None and event.fault.device == first.fault.device
        return same_device and event.witness is first.witness is Witness.SYSTEM_LOG and bool(precedes(first, event))
    if event.witness is Witness.SYSTEM_LOG and first.witness is Witness.JOB_LOG:
        return False  # no rule ties it to this job
    if event.witness is Witness.RECORDER and event.role is Role.ERROR and first.witness is Witness.JOB_LOG:
        return precedes(first, event) is True  # otherwise the program handled that call's failure
    if event.role is Role.SYMPTOM or event.witness is not first.witness:
        return True
    if precedes(event, first):
        return False
    if (
        event.witness is not Witness.JOB_LOG
        or event.fault.cause in {first.fault.cause, *ABOUT_PEERS}
        or event.tags & _AFTERMATH
    ):
        return True
    if (Tag.STICKY in first.tags or first.fault.cause in IN_A_KERNEL) and not different_processes(event, first):
        return True
    return any(explains(rule, first, event) for rule in rules if not rule.explains.isdisjoint(kinds(event)))


def _give_up(verdict: Verdict, findings: Findings) -> None:
    verdict.outcome = Outcome.INCONCLUSIVE
    state = "failed" if findings.failures or verdict.exit_status else "may have failed"
    verdict.summary = f"the job {state}, but no line gives a cause that firstfault knows"
    for label, notes in (("suspicious", findings.suspects), ("failure", findings.failures)):
        verdict.evidence += [replace(note, label=label) for note in folded_notes(notes)[:_MOST_SUSPECTS]]
    watch = ", or run the job under `firstfault run`" if verdict.exit_status is None else ""
    verdict.next_steps.append(Step(f"{_FIND_MORE}{watch}."))

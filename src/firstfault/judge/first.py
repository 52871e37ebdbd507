"""Choose the first fault: start at the earliest error, and follow the "A explains B" rules back to its cause."""

from collections.abc import Sequence

from firstfault.judge.order import earliest, far_apart, log_of, precedes
from firstfault.model.cause import ABOUT_PEERS, HANGS, HARDWARE, Cause
from firstfault.model.event import Event, Role, Rule, Witness
from firstfault.model.tag import Tag

# An event, and the rule by which it explains the one before it in the chain.
Link = tuple[Event, Rule | None]

_WAITING = ABOUT_PEERS | HANGS | {Cause.KILLED}
# How a program ends once it has noticed an error, whatever that error was.
_REACTIONS = {Tag.VAGUE, Tag.VICTIM, Tag.CATCH_ALL, Cause.HOST_CRASH, Cause.UNKNOWN_DEVICE_ERROR, Cause.INVALID_API_USE}
_TIERS = {Role.FAULT: 0, Role.ERROR: 0, Role.SUSPECT: 1, Role.SYMPTOM: 2}

_FAILING_HARDWARE = Rule(cause=frozenset(), explains=frozenset(), because="failing hardware makes any work on it fail")
_PEER_FAILED = Rule(cause=frozenset(), explains=frozenset(), because="one rank's failure brings down the others")


def kinds(event: Event) -> frozenset[str]:
    return event.rule_kinds | event.tags | {event.fault.cause, "*"}


def trace(events: Sequence[Event], rules: Sequence[Rule]) -> list[Link]:
    """From the event at which the job visibly failed, back to the first fault. Empty if there is none."""
    logged = [event for event in events if event.witness is not Witness.RECORDER]
    chain = _trace_logs(logged, rules)
    recorded = [event for event in events if event.witness is Witness.RECORDER and event.role is not Role.HINT]
    if chain:
        recorded = _fitting(recorded, chain[-1][0])
    if not recorded:
        return chain
    first = earliest(recorded)
    if broken := [event for event in logged if _is_failing_hardware(event) and not far_apart(event, first)]:
        return [(first, None), (earliest(broken), _FAILING_HARDWARE)]
    if chain and _is_failed_peer(chain[-1][0], first):
        return [(first, None), (chain[-1][0], _PEER_FAILED)]
    return [(first, None)]


def _trace_logs(events: Sequence[Event], rules: Sequence[Rule]) -> list[Link]:
    candidates = [event for event in events if event.role is not Role.HINT]
    if not candidates:
        return []
    # A system's log holds other jobs' events too, so the job's own error is where the search starts.
    best = min((_TIERS[event.role], event.witness) for event in candidates)
    chain: list[Link] = [(earliest([e for e in candidates if (_TIERS[e.role], e.witness) == best]), None)]
    while link := _explanation(chain[-1][0], events, rules, {id(event) for event, _ in chain}):
        chain.append(link)
    return chain


def _explanation(effect: Event, events: Sequence[Event], rules: Sequence[Rule], used: set[int]) -> Link | None:
    relevant = [rule for rule in rules if not rule.explains.isdisjoint(kinds(effect))]
    found = {
        id(event): (event, rule)
        for rule in reversed(relevant)
        for event in events
        if id(event) not in used and explains(rule, event, effect)
    }
    if not found or len(used) > 8:
        return None
    causes = [event for event, _ in found.values()]
    best = max((event.role in (Role.FAULT, Role.ERROR), event.witness) for event in causes)
    return found[id(earliest([e for e in causes if (e.role in (Role.FAULT, Role.ERROR), e.witness) == best]))]


def explains(rule: Rule, cause: Event, effect: Event) -> bool:
    too_weak_by_its_cause_alone = cause.role in (Role.HINT, Role.SYMPTOM) or Tag.PROBE in cause.tags
    offered = cause.rule_kinds | cause.tags if too_weak_by_its_cause_alone else kinds(cause)
    if rule.cause.isdisjoint(offered) or far_apart(cause, effect):
        return False
    if rule.system and cause.witness is not Witness.SYSTEM_LOG:
        return False
    if rule.same_process and different_processes(cause, effect):
        return False
    if rule.other_process and not different_processes(cause, effect):
        return False
    if cause.witness is not effect.witness:
        return cause.witness > effect.witness  # they are written at different moments, so their order says nothing
    if log_of(cause) != log_of(effect):
        return rule.earlier < 0 and (rule.later < 0 or precedes(cause, effect) is not False)
    assert cause.fault.log and effect.fault.log
    limit = rule.earlier if precedes(cause, effect) else rule.later
    return limit < 0 or 0 < limit >= abs((cause.fault.log.line or 0) - (effect.fault.log.line or 0))


def different_processes(one: Event, other: Event) -> bool:
    if one.fault.rank is not None and other.fault.rank is not None:
        return one.fault.rank != other.fault.rank
    # The kernel's process ids are not a container's.
    return (
        one.witness is other.witness
        and None not in (one.fault.pid, other.fault.pid)
        and (one.fault.pid != other.fault.pid)
    )


def _fitting(recorded: Sequence[Event], ending: Event) -> list[Event]:
    """The recorder's faults, and those of its failed calls that fit the way in which the output says the job ended."""
    if ending.role is not Role.ERROR and ending.role is not Role.FAULT:
        return list(recorded)
    vague = not _REACTIONS.isdisjoint(kinds(ending))
    if vague and not any(same_fault(event, ending) for event in recorded):
        return list(recorded)
    return [event for event in recorded if event.role is Role.FAULT or same_fault(event, ending)]


def same_fault(recorded: Event, logged: Event) -> bool:
    """Whether a log's line is the program's own report of what the recorder saw."""
    one, other = recorded.fault, logged.fault
    return one.cause is other.cause or (one.code is not None and one.code == other.code)


def _is_failing_hardware(event: Event) -> bool:
    return event.witness is Witness.SYSTEM_LOG and event.role is Role.FAULT and event.fault.cause in HARDWARE


def _is_failed_peer(logged: Event, recorded: Event) -> bool:
    if logged.role is Role.SYMPTOM or logged.fault.cause in (recorded.fault.cause, *_WAITING):
        return False
    if not different_processes(logged, recorded) or Tag.VICTIM in logged.tags:
        return False
    order = precedes(logged, recorded)
    return recorded.fault.cause in _WAITING if order is None else order

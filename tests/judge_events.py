"""Builds the events of the judge's tables. `event` is the one place that knows how an event carries its kinds."""

from firstfault.judge import judge
from firstfault.model.cause import Cause
from firstfault.model.event import Event, Findings, Role, Rule, Witness
from firstfault.model.fault import Fault, Location
from firstfault.model.tag import Tag

FAULT, ERROR, SUSPECT, SYMPTOM, HINT = Role.FAULT, Role.ERROR, Role.SUSPECT, Role.SYMPTOM, Role.HINT


def event(witness, log, name, what, line, role, **fields):
    """`name` is the summary, by which a table knows the event. `what` is its cause, then any kinds."""
    cause, *kinds = what.split()
    own = {key: fields.pop(key) for key in list(fields) if key in Event.__struct_fields__}
    fault = Fault(cause=Cause(cause), summary=name, log=log and Location(log, line), **fields)
    tags = frozenset(tag for tag in Tag if tag in kinds)
    own |= {"tags": tags, "rule_kinds": frozenset(kinds) - tags}
    return Event(fault=fault, role=role, witness=witness, position=line, **own)


def job(name, what="host-exception", line=100, role=ERROR, log="job.log", **fields):
    return event(Witness.JOB_LOG, log, name, what, line, role, **fields)


def system(name, what, line=100, role=FAULT, log="dmesg", **fields):
    return event(Witness.SYSTEM_LOG, log, name, what, line, role, **fields)


def recorded(name, what, role=FAULT, **fields):
    return event(Witness.RECORDER, None, name, what, 0, role, **fields)


def rule(cause, explains, **limits):
    return Rule(cause=frozenset(cause.split()), explains=frozenset(explains.split()), because="it does", **limits)


def verdict_of(events, rules=(), status=None, **findings):
    return judge(Findings(events=list(events), rules=list(rules), **findings), status)


def first_of(events, rules=(), status=None):
    """The name of the first fault, which must not depend on the order in which the events are handed over."""
    faults = [verdict_of(order, rules, status).fault for order in (events, events[::-1])]
    (name,) = {fault and fault.summary for fault in faults}
    return name

"""Order events that may come from different logs and different clocks."""

import math
from collections.abc import Sequence

from firstfault.model.cause import Cause
from firstfault.model.event import Event, Role, Witness

_CLOCK_SKEW = 2.0  # seconds; closer than this, two machines' clocks prove nothing
_SAME_INCIDENT = 2 * 3600
_FURTHEST_ZONE = 15 * 3600
# With no order to go by: what ends a process from outside, or makes it wait, is more often an effect.
_LIKELY_EFFECTS = (Cause.HOST_EXCEPTION, Cause.HOST_CRASH, Cause.NETWORK, Cause.COLLECTIVE_TIMEOUT, Cause.KILLED)


def log_of(event: Event) -> str | None:
    return event.fault.log.file if event.fault.log and event.witness is not Witness.RECORDER else None


def earliest(events: Sequence[Event]) -> Event:
    if all(event.witness is Witness.RECORDER for event in events):
        return min(events, key=_time)
    leaders: dict[str | None, Event] = {}
    for event in events:
        leader = leaders.setdefault(log_of(event), event)
        if event.position < leader.position:
            leaders[log_of(event)] = event
    first = min(map(_time, leaders.values()))
    rivals = [event for event in leaders.values() if event.time is None or event.time <= first + _CLOCK_SKEW]
    return min(rivals, key=lambda event: (event.role is not Role.FAULT, _effect_rank(event), _time(event)))


def precedes(event: Event, other: Event) -> bool | None:
    """Return whether the first event came before the second, or None if nothing shows the order."""
    if log_of(event) is not None and log_of(event) == log_of(other):
        return event.position < other.position
    doubt = max(event.time_error, other.time_error)
    if event.time is None or other.time is None or abs(event.time - other.time) <= doubt:
        return None
    return event.time < other.time


def far_apart(event: Event, other: Event) -> bool:
    """Whether their times make them separate incidents, even if their logs are in different time zones."""
    if event.time is None or other.time is None:
        return False
    gap = abs(event.time - other.time)
    if log_of(event) != log_of(other) and gap < _FURTHEST_ZONE and abs(math.remainder(gap, 1800)) < 120:
        return False
    return gap > _SAME_INCIDENT


def _time(event: Event) -> float:
    return math.inf if event.time is None else event.time


def _effect_rank(event: Event) -> int:
    cause = event.fault.cause
    return _LIKELY_EFFECTS.index(cause) + 1 if cause in _LIKELY_EFFECTS else 0

"""The verdicts of many jobs, with their failure groups and rates."""

from msgspec import Struct

from firstfault.model.cause import Cause, Outcome
from firstfault.model.verdict import Verdict


class Judged(Struct):
    job: str
    verdict: Verdict
    fields: dict[str, str] = {}  # host, device, driver, version, and the user's own


class FailureGroup(Struct):
    """Jobs that failed alike."""

    cause: Cause
    summary: str
    count: int
    example: str


class Rate(Struct):
    """Among the jobs with one value of a field, or a range of them. Inconclusive jobs count on neither side."""

    value: str
    faults: int
    jobs: int


class Factor(Struct, kw_only=True):
    """A condition under which jobs fail more often than chance allows."""

    cause: Cause | None  # None for faults of any cause
    field: str
    condition: str  # "host is node07"
    inside: Rate
    outside: Rate
    chance: float  # of so strong a split among all those tried, if nothing mattered
    rivals: list[str] = []  # conditions that pick out the same jobs


class Batch(Struct, kw_only=True):
    jobs: list[Judged]
    outcomes: dict[Outcome, int]
    kinds: list[FailureGroup]
    rates: dict[str, list[Rate]]
    factors: list[Factor]

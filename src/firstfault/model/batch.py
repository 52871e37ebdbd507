"""The verdicts of many jobs, with their failure groups and rates."""

from msgspec import Struct

from firstfault.model.cause import Cause, Outcome, Word
from firstfault.model.verdict import Verdict


class Capped(Word):
    """A job whose result stopped at its limit. It is kept apart from the good jobs and from each kind of fault."""

    CAPPED = "capped"


class Judged(Struct):
    job: str
    verdict: Verdict
    fields: dict[str, str] = {}  # host, device, driver, version, and the user's own


class FailureGroup(Struct):
    """Jobs that failed alike."""

    cause: Cause | Capped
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

    cause: Cause | Capped | None  # None for faults of any cause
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
    candidates: int = 0  # how many fields were taken from what the logs share

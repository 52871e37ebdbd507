"""A trial's plan and outcome. These are stored, so change them with `record.VERSION`."""

from collections.abc import Iterable

from msgspec import Struct

from firstfault.experiments.inference.rates import Tally
from firstfault.model.cause import Word
from firstfault.model.verdict import Verdict


class Plan(Struct, kw_only=True, omit_defaults=True):
    values: dict[str, str] = {}
    order: list[str] | None = None  # the tests or tasks to run; None is all of them, as given
    worker: str | None = None  # None is any
    watched: bool = False  # under `run`, for a fault that the program does not notice
    guards: bool = True  # and then with `--guard`


class How(Word):
    STATUS = "status"  # it exited with another status than 0, or a signal ended it
    TEST = "test"
    TIME_OUT = "time-out"
    LOCATED = "located"
    WRONG = "wrong"


class Failure(Struct, kw_only=True, omit_defaults=True):
    how: How
    message: str = ""  # the line that says most
    status: int | None = None
    item: str | None = None  # the test or task
    position: int = 0  # of that item among those that ran
    seconds: float = 0.0
    raised_at: str | None = None  # a test's exception and its line
    digest: str | None = None  # of a wrong result
    verdict: Verdict | None = None  # from the watcher, the comparison or the output
    log: str | None = None  # the saved output, within the record's folder
    kind: int = 0  # failures of one kind fail the same way
    output: bytes = b""  # on its way to the scheduler; never stored


class Trial(Struct, kw_only=True, omit_defaults=True):
    plan: Plan
    failures: list[Failure] = []  # at most one for each test or task
    inconclusive: str | None = None  # why it is neither a pass nor a failure
    lost: bool = False  # with its worker; it is inconclusive too
    ran: list[str] = []  # the tests or tasks that started, where the plan does not list them
    started: float = 0.0  # Unix seconds
    seconds: float = 0.0
    reference_seconds: float | None = None
    worker: str | None = None

    @property
    def kind(self) -> int | None:
        """Of its first failure: what follows that may be its doing."""
        return self.failures[0].kind if self.failures else None

    @property
    def passed(self) -> bool:
        return not self.failures and not self.inconclusive


def tally(trials: Iterable[Trial], kind: int | None) -> Tally:
    """How many of the conclusive trials failed in this way or, for None, in any."""
    kinds = [trial.kind for trial in trials if not trial.inconclusive]
    return Tally(len(kinds) - kinds.count(None) if kind is None else kinds.count(kind), len(kinds))


def commonest_kind(trials: Iterable[Trial]) -> int | None:
    kinds = [trial.kind for trial in trials if trial.kind is not None]
    return max(sorted(set(kinds)), key=kinds.count, default=None)

"""The trigger of an intermittent failure: its rate, threshold, settings or order."""

from msgspec import Struct

from firstfault.model.cause import Cause, Word
from firstfault.model.fault import Step
from firstfault.model.switch import SwitchResult


class Threshold(Struct, kw_only=True):
    """Where a failure begins. `first_bad` is the smaller of the two if it is small values that fail."""

    parameter: str
    last_good: int | float
    first_bad: int | float
    exact: bool = True  # otherwise the search was cut short, and the edge lies somewhere between the two


class Cell(Struct, kw_only=True):
    """The trials that had these values."""

    values: dict[str, str]
    trials: int  # that passed or failed
    failures: int  # with the verdict's fault
    other_failures: int = 0
    inconclusive: int = 0
    interval: tuple[float, float]  # of failures / trials
    seconds: float | None = None  # the median, of the trials that passed
    reference_seconds: float | None = None
    speed_up: float | None = None  # only if no trial failed


class FailureKind(Struct, kw_only=True):
    """The trials that failed in one way."""

    cause: Cause
    summary: str
    trials: int
    only_when: dict[str, list[str]] | None = None
    log: str | None = None  # what one of them printed


class Trigger(Struct, kw_only=True):
    rate: float | None = None  # of the verdict's fault, where the conditions below hold
    interval: tuple[float, float] | None = None  # exact, 95%; one-sided if nothing failed
    trials: int | None = None  # behind the rate
    failures: int | None = None
    threshold: Threshold | None = None
    only_when: dict[str, list[str]] | None = None  # only the parameters that matter, with their values as typed
    after: list[str] | None = None  # the earlier tests or tasks that break the victim, in order
    victim: str | None = None
    passes_alone: bool | None = None
    cells: list[Cell] = []  # every setting that was tried
    by_parameter: dict[str, list[Cell]] = {}  # one cell for each value; a range's are in rising order
    kinds: list[FailureKind] = []  # the verdict's own comes first
    switches: list[SwitchResult] = []  # those that `diagnose` tried
    stopped: str | None = None  # why the experiments ended early, if they did


class Side(Word):
    HARDWARE = "hardware"
    SOFTWARE = "software"  # the program's, a library's or the driver's
    UNDECIDED = "undecided"


class Blame(Struct, kw_only=True):
    """Whether it is the hardware."""

    side: Side
    because: list[str] = []  # if it is undecided, what points to the hardware without proving it
    ruled_out: list[str] = []
    deciding_test: Step | None = None

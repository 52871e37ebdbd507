"""Where and why two traced runs part."""

from enum import Enum

from msgspec import Struct


class Reason(str, Enum):
    INPUT = "input"  # data from outside the model differs
    WEIGHT = "weight"  # a parameter or a buffer differs when it is first used
    SEED = "seed"  # a random generator is in another state
    SCALAR = "scalar"  # an optimizer's setting or an operator's argument differs
    STATE = "state"  # the optimizer's state differs, or is missing
    OPERATOR = "operator"  # the runs compute the value in different ways
    PRECISION = "precision"  # rounding is amplified, or a narrower type overflows
    RESULT = "result"  # the same operator on equal inputs gives another result
    UNTRACED = "untraced"  # they parted in steps that the traces leave out


class Drift(Struct, kw_only=True):
    """The relative distance between the two runs' outputs. A cell holds the largest in its layers and steps."""

    layers: list[str]  # the first of each row's, in the order in which they run
    steps: list[int]  # the first of each column's
    distances: list[list[float | None]]  # 0 is equal bit for bit; None is not compared


class Divergence(Struct, kw_only=True):
    """A distance is the norm of the difference over the larger norm. It is estimated, mostly to within 30%."""

    reason: Reason | None = None  # None if the runs agree
    distance: float | None = None  # where they part
    allowed: float | None = None  # what rounding explains there
    compared: int = 0  # values
    identical: int = 0  # of those, bit for bit
    step_offset: int = 0  # add it to a step of the second run to get the first run's
    environment: dict[str, tuple[str | None, str | None]] = {}  # what differs: in the first run, and in the second
    drift: Drift | None = None

"""A timeline of the errors on each rank or host. Its size does not grow with the job's."""

from msgspec import Struct


class Mark(Struct, kw_only=True):
    """The reports of one kind in one lane."""

    lane: int
    kind: int
    count: int
    seconds: tuple[float, float] | None = None  # of the earliest and the latest, after the first fault


class Timeline(Struct, kw_only=True):
    lanes: list[str]  # "rank 3", "ranks 4-67", or a host
    kinds: list[str]  # the first fault, then what followed
    marks: list[Mark]  # the first fault comes first

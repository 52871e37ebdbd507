"""The result type and helpers shared by the rules that classify an error's values."""

from collections.abc import Callable
from dataclasses import dataclass

from firstfault.comparison.storage import Array, Flags
from firstfault.model.comparison import How


@dataclass(frozen=True)
class ErrorPattern:
    how: How
    brief: str  # for the headline
    detail: str
    predict: Callable[[Array], Array] | None = None  # what it would make of expected values, if it spares some
    cause: str = ""  # only where the values themselves point to one
    advice: str = ""


def nearly_all(fits: Flags) -> bool:
    """A rule must explain all of a few values, and all but a stray one in fifty of many."""
    return bool(fits.size and fits.mean() >= 0.98)

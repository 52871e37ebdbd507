"""The driver's error codes, read from signatures/error_codes.toml."""

from pathlib import Path
from typing import NamedTuple

from firstfault.logs.signature import Row, error_code
from firstfault.model.cause import Cause
from firstfault.model.tag import Tag

OUT_OF_MEMORY, DEINITIALIZED, NO_BINARY, COOPERATIVE_TOO_LARGE = 2, 4, 209, 720
_PLATFORM = Path(__file__).parents[1]


class Code(NamedTuple):
    cause: Cause
    meaning: str


def _row(result: int) -> Row:
    row = error_code(_PLATFORM, result)
    return row if row.recorded_means else Row()


def is_reported(result: int) -> bool:
    """Return whether this result says something about a fault."""
    return _row(result).number is not None


def is_sticky(result: int) -> bool:
    """Return whether this result ends the context: every later call fails alike, whichever kernel was at fault."""
    return Tag.STICKY in _row(result).tags


def code_of(result: int) -> Code:
    row = _row(result)
    cause = row.recorded_cause or row.cause or Cause.UNKNOWN_DEVICE_ERROR
    return Code(cause, row.recorded_means or f"the driver answered {result}")


def spelled(result: int) -> str:
    """Return the driver's name for a result, for a fault's `code`."""
    return next((alias for alias in _row(result).aliases if alias.startswith("CUDA_ERROR_")), str(result))

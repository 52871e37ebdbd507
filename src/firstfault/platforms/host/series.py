"""Judge a loss, gradient norm or residual as a series: a fault from the step where it turns non-finite for good."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence

from firstfault.logs.job import Hit, Log
from firstfault.logs.lines import Line
from firstfault.model.event import Role
from firstfault.model.fault import Note
from firstfault.model.tag import Tag

_READING = re.compile(
    r"(?i)(?<![\w/.-])(?P<name>(?:(?:train(?:ing)?|val(?:id\w*)?|eval\w*|test|best|min\w*) )?"
    r"[\w/.-]{0,40}?(?:loss[\w/]{0,24}|grad(?:ient)?[ _]?norm|gnorm|residual(?:[ _]norm)?))"
    r"""["']?[ :=]{1,4}(?:tensor\(|np\.float\d+\(|["'])?"""
    r"(?P<value>[-+]?(?:nan\b|inf(?:inity)?\b|\d+\.?\d*(?:e[-+]?\d+)?))"
)
_ROW = re.compile(r" *\d+(?:/\d+)?:? +(?:(?:[-+]?\d[-+\d.eEG]*|-?nan),? +)(?:[-+]?\d|-?nan\b)")
_TABLE = "row of values"
_NO_SERIES = re.compile(r"best|min|prev|scale|(?:max|clip)_grad")
_LINES_BETWEEN_READINGS = 120
_LASTING = 3  # readings; fewer may be steps that a gradient scaler skipped
_SCALER_SETTLED = 20  # readings
_MOST_SERIES = 32


def judge_series(log: Log) -> None:
    series: dict[tuple[str, int | None], list[Hit]] = {}
    for hit in log.hits:
        if hit.event and Tag.METRIC in hit.event.tags:
            hit.event.role, hit.event.outlived = Role.HINT, True
            names = [name for name, value in _readings(hit.line).items() if not math.isfinite(value)]
            for name in names:
                series.setdefault((name, hit.line.rank), []).append(hit)
            if not any("loss" in name for name in names):  # a skipped step is not worth a warning
                hit.event.tags |= {Tag.LAST_RESORT}
            if names and all(map(_is_gradient_norm, names)):
                hit.event.tags |= {Tag.GRADIENT_NORM}
    for (name, _), hits in list(series.items())[:_MOST_SERIES]:
        if _stays(name, hits[-1]):
            _blame_first_step(name, _last_stretch(name, hits), log)


def _is_gradient_norm(name: str) -> bool:
    return "norm" in name and "residual" not in name and "loss" not in name


def _readings(line: Line) -> dict[str, float]:
    if _ROW.match(line.message) or _ROW.match(line.text):  # `1: ` passes for a task's label
        return {_TABLE: math.nan if " nan" in line.text or "-nan" in line.text else 0.0}
    found = _READING.finditer(line.message)
    return {name: float(each["value"]) for each in found if not _NO_SERIES.search(name := each["name"].lower())}


def _values(name: str, hit: Hit, lines: Iterable[Line]) -> Iterator[float]:
    readings = (_readings(line) for line in lines if line.rank == hit.line.rank)
    return (each[name] for each in readings if name in each)


def _previous(name: str, hit: Hit) -> float:
    return next(_values(name, hit, hit.before(_LINES_BETWEEN_READINGS)), math.nan)


def _next(name: str, hit: Hit) -> float:
    return next(_values(name, hit, hit.after(_LINES_BETWEEN_READINGS)), math.nan)


def _stays(name: str, last: Hit) -> bool:
    closing = (line for line in last.log.last_lines(4 * _LINES_BETWEEN_READINGS) if line.number > last.line.number)
    return not math.isfinite(_next(name, last)) and not math.isfinite(next(_values(name, last, closing), math.nan))


def _last_stretch(name: str, hits: Sequence[Hit]) -> Sequence[Hit]:
    """Return the last hits that no finite reading parts."""
    first = len(hits) - 1
    while first and not (math.isfinite(_previous(name, hits[first])) or math.isfinite(_next(name, hits[first - 1]))):
        first -= 1
    return hits[first:]


def _blame_first_step(name: str, stretch: Sequence[Hit], log: Log) -> None:
    hit, length = stretch[0], sum(each.count for each in stretch)
    event, previous, is_loss = hit.event, _previous(name, hit), "loss" in name
    assert event
    if event.role is Role.FAULT or (length < _LASTING and not is_loss):
        return
    if not math.isfinite(previous) and _is_harmless_from_the_start(name, stretch, length, log):
        return
    event.outlived, event.count = False, 1
    event.role = Role.FAULT if length > 1 else Role.SUSPECT
    if length >= _LASTING:
        event.tags |= {Tag.OWN_VERDICT}
    value = "NaN" if math.isnan(_readings(hit.line)[name]) else "infinite"
    event.fault.summary = f"the {'gradient norm' if _is_gradient_norm(name) else name} became {value}"
    if length > 1:
        event.fault.summary += " and stayed so"
    if math.isfinite(previous) and name != _TABLE:
        event.evidence.append(Note(f"its last finite value was {previous:g}", "before"))
    for later in stretch[1:]:
        if later.event and later.event.role is Role.HINT:
            later.event.tags |= {Tag.LAST_RESORT}


def _is_harmless_from_the_start(name: str, stretch: Sequence[Hit], length: int, log: Log) -> bool:
    """A loss that never had a value, beside one that has, is a placeholder. A scaler skips a run's first steps."""
    last = stretch[-1]
    if name == _TABLE or ("residual" in name and "loss" not in name):
        return True
    if "loss" not in name:
        failed_later = (hit.event.role is Role.ERROR for hit in log.hits if hit.event and hit.position > last.position)
        return length < _SCALER_SETTLED and any(failed_later)
    for line in (last.line, *last.before(_LASTING)):
        if losses := [value for other, value in _readings(line).items() if "loss" in other and other != name]:
            return all(math.isfinite(value) for value in losses) and any(losses)
    return False

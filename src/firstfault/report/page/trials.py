"""Draw the trial matrix, and plot the failure rate against each parameter."""

from dataclasses import dataclass
from itertools import islice
from typing import TypeVar

from firstfault.model.trigger import Cell, Threshold, Trigger
from firstfault.report.page.canvas import WIDTH, Canvas, Figure, scale

_MOST_ROWS, _MOST_COLUMNS, _MOST_POINTS, _MOST_CHARTS = 32, 12, 40, 4
_LEFT, _TOP, _BOTTOM = 60, 30, 170
_Item = TypeVar("_Item")
_CHARACTER = 7  # a label's width for each


@dataclass(frozen=True)
class Matrix:
    across: str  # the parameter of the columns
    down: list[str]  # the others
    columns: list[str]
    rows: list[tuple[tuple[str, ...], list[Cell | None]]]
    left_out: int


def trial_matrix(trigger: Trigger) -> Matrix | None:
    cells = [cell for cell in trigger.cells if cell.values]
    if len(cells) < 2:
        return None
    values = {name: _values(trigger, name) for name in dict.fromkeys(name for cell in cells for name in cell.values)}
    # The parameter with most values that still fit runs across. If none fits, there is one column.
    across = max(
        (name for name in values if len(values[name]) <= _MOST_COLUMNS), key=lambda n: len(values[n]), default=""
    )
    if not across and len(values) == 1 and trigger.by_parameter:
        return None  # one long column says less than that parameter's chart
    down, columns = [name for name in values if name != across], values.get(across, [""])
    grid: dict[tuple[str, ...], dict[str, Cell]] = {}
    for cell in cells:
        grid.setdefault(tuple(cell.values.get(name, "") for name in down), {})[cell.values.get(across, "")] = cell
    places = [{value: at for at, value in enumerate(values[name])} for name in down]
    keys = sorted(grid, key=lambda key: [place.get(value, -1) for place, value in zip(places, key, strict=True)])
    keys = _around_changes(keys, [any(cell.failures for cell in grid[key].values()) for key in keys], _MOST_ROWS)
    rows = [(key, [grid[key].get(column) for column in columns]) for key in keys]
    return Matrix(across, down, columns, rows, len(cells) - sum(len(grid[key]) for key in keys))


def _values(trigger: Trigger, name: str) -> list[str]:
    cells = [*trigger.by_parameter.get(name, ()), *trigger.cells]
    return list(dict.fromkeys(cell.values[name] for cell in cells if name in cell.values))


def _around_changes(items: list[_Item], failed: list[bool], most: int) -> list[_Item]:
    """Of too many, those on each side of a change between passing and failing, and an even choice of the rest."""
    changes = [side for at in range(1, len(items)) if failed[at] != failed[at - 1] for side in (at - 1, at)]
    kept = set(changes[: most // 2]) if len(items) > most else set()
    kept.update(range(0, len(items), -(-len(items) // (most - len(kept)))))
    return [items[at] for at in sorted(kept)]


def rate_charts(trigger: Trigger) -> list[Figure]:
    """Those of the parameters that matter come first."""
    threshold = trigger.threshold
    matter = {*(trigger.only_when or ()), threshold.parameter if threshold else None}
    tried = {name: [cell for cell in cells if cell.trials] for name, cells in trigger.by_parameter.items()}
    names = sorted((name for name in tried if len(tried[name]) > 1), key=lambda name: name not in matter)
    return [
        _rate_chart(number, name, tried[name], threshold) for number, name in enumerate(islice(names, _MOST_CHARTS))
    ]


def _rate_chart(number: int, name: str, cells: list[Cell], threshold: Threshold | None) -> Figure:
    shown = _around_changes(cells, [cell.failures > 0 for cell in cells], _MOST_POINTS)
    labels = [cell.values.get(name, "") for cell in shown]
    canvas, y_of = Canvas(_BOTTOM + 30), scale(0, 1, _BOTTOM, _TOP)
    x_of = scale(-0.5, len(shown) - 0.5, _LEFT, WIDTH - 10)
    for rate in (0, 0.5, 1):
        canvas.line(_LEFT, y_of(rate), WIDTH - 10, y_of(rate))
        canvas.text(_LEFT - 8, y_of(rate), f"{rate:.0%}", "end")
    every = 1 + int((min(max(map(len, labels)), 20) + 1) * _CHARACTER / (x_of(1) - x_of(0)))
    for at, (cell, label) in enumerate(zip(shown, labels, strict=True)):
        canvas.line(x_of(at), y_of(cell.interval[0]), x_of(at), y_of(cell.interval[1]), "axis")
        tip = f"{name}={label}: {cell.failures:,} of {cell.trials:,} failed"
        style = "bad" if cell.failures else "dot"
        canvas.shape("circle", style, tip, cx=x_of(at), cy=y_of(cell.failures / cell.trials), r=5)
        if at % every == 0:
            canvas.text(x_of(at), _BOTTOM + 18, label, most=20)
    if threshold and threshold.parameter == name:
        edges = [at for at, label in enumerate(labels) if _equals(label, threshold.last_good, threshold.first_bad)]
        if len(edges) == 2:
            x = x_of(sum(edges) / 2)
            canvas.line(x, _TOP - 10, x, _BOTTOM + 6, "edge")
            words = f"{threshold.last_good} passes, {threshold.first_bad} fails"
            canvas.text(x, _TOP - 20, words, "start" if x < WIDTH / 2 else "end", "alarm")
    some = f" {len(shown)} of {len(cells):,} values are shown." if len(shown) < len(cells) else ""
    caption = f"The share of trials that failed, with its 95% interval. Values are evenly spaced, in order.{some}"
    return Figure(f"rate-{number}", f"Failure rate against {name}", canvas, caption)


def _equals(label: str, *numbers: float) -> bool:
    try:
        return float(label) in numbers
    except ValueError:
        return False

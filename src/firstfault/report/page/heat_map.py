"""Draw a heat map of the wrong values."""

from bisect import bisect_left
from itertools import groupby

from firstfault.model.comparison import Comparison, ErrorMap
from firstfault.model.wording import counted
from firstfault.report.page.canvas import WIDTH, Canvas, Figure

_LEFT, _TOP, _LARGEST_CELL, _MOST_LABELS = 120, 24, 28, 8
# Each is for shares up to its number.
_SHADES = {0.0: "none wrong", 0.1: "up to 10%", 0.5: "up to half", 0.9: "up to 90%", 1.0: "over 90%"}


def heat_map(comparison: Comparison) -> Figure | None:
    errors = comparison.map
    if errors is None or (comparison.total or 0) < 2:
        return None
    rows, columns = len(errors.shares), len(errors.shares[0])
    width = min((WIDTH - _LEFT - 10) / columns, _LARGEST_CELL)
    height = min(width, 360 / rows)
    canvas = Canvas(_TOP + rows * height + 4)
    for row, shares in enumerate(errors.shares):
        column = 0
        for shade, run in groupby(None if share is None else bisect_left(list(_SHADES), share) for share in shares):
            length = len(list(run))
            if shade is not None:
                canvas.box(_LEFT + column * width, _TOP + row * height, length * width, height, f"shade{shade}")
            column += length
    row_step = errors.cell[0] * (errors.row_length if errors.folded else 1)
    for row in range(0, rows, max(-(-rows // _MOST_LABELS), 2 if height < 14 else 1)):
        canvas.text(_LEFT - 8, _TOP + (row + 0.5) * height, str(row * row_step), "end")
    for column in range(0, columns, -(-columns // _MOST_LABELS)):
        canvas.text(
            _LEFT + column * width, _TOP - 12, ("+" if errors.folded else "") + str(column * errors.cell[1]), "start"
        )
    title = "Where the values are wrong" + (f" in {comparison.entry}" if comparison.entry else "")
    legend = [(f"shade{shade}", meaning) for shade, meaning in enumerate(_SHADES.values())]
    return Figure("heat-map", title, canvas, _caption(comparison, errors), legend)


def _caption(comparison: Comparison, errors: ErrorMap) -> str:
    if errors.folded:
        layout = f"The flat index, in rows of {errors.row_length:,}"
    else:
        layout = f"Shape {comparison.shape}: the last axis runs across, and the rest down"
    cell = counted(errors.cell[0] * errors.cell[1], "value")
    return f"{layout}. A cell is {cell}." + (" The shares are estimated from a sample." if errors.estimated else "")

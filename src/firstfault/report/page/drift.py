"""The distance between two traced runs, by layer and step."""

from bisect import bisect_left

from firstfault.model.divergence import Drift
from firstfault.model.fault import Fault
from firstfault.report.page.canvas import WIDTH, Canvas, Figure

_LEFT, _TOP, _HEIGHT, _WIDEST, _MOST_LABELS = 270, 40, 14, 60, 10
# Each is for distances up to its number.
_SHADES = {0.0: "equal bit for bit", 1e-4: "up to 0.01%", 1e-2: "up to 1%", 0.1: "up to 10%", 2.0: "over 10%"}


def drift_map(drift: Drift, fault: Fault | None) -> Figure:
    width = min((WIDTH - _LEFT - 10) / len(drift.steps), _WIDEST)
    canvas = Canvas(_TOP + len(drift.layers) * _HEIGHT + 6)
    for row, (layer, distances) in enumerate(zip(drift.layers, drift.distances, strict=True)):
        top = _TOP + row * _HEIGHT
        canvas.text(_LEFT - 8, top + _HEIGHT / 2, layer if len(layer) <= 38 else f"…{layer[-37:]}", "end")
        for column, (step, distance) in enumerate(zip(drift.steps, distances, strict=True)):
            if distance is not None:
                shade = min(bisect_left(list(_SHADES), distance), len(_SHADES) - 1)
                tip = f"{layer}, step {step:,}: {distance:.2g}"
                canvas.box(_LEFT + column * width, top, width - 1, _HEIGHT - 1, f"shade{shade}", tip)
    canvas.text(_LEFT - 8, _TOP - 12, "step", "end")
    for column in range(0, len(drift.steps), -(-len(drift.steps) // _MOST_LABELS)):
        canvas.text(_LEFT + (column + 0.5) * width, _TOP - 12, f"{drift.steps[column]:,}")
    if fault and fault.step is not None:
        column = max(bisect_left(drift.steps, fault.step + 1) - 1, 0)
        left = _LEFT + column * width
        canvas.line(left, _TOP - 34, left, _TOP + len(drift.layers) * _HEIGHT + 4, "edge")
        early = column < len(drift.steps) / 2
        text = f"they part at step {fault.step:,}"
        canvas.text(left + (5 if early else -5), _TOP - 30, text, "start" if early else "end", "alarm")
    caption = "The relative distance between the runs' outputs. A cell shows the largest in its layers and steps."
    legend = [(f"shade{shade}", meaning) for shade, meaning in enumerate(_SHADES.values())]
    return Figure("drift", "Drift by layer and step", canvas, caption, legend)

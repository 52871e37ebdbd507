"""Plot the loss at each step up to the fault."""

import math

from firstfault.model.fault import Fault
from firstfault.report.page.canvas import WIDTH, Canvas, Figure, scale, ticks

_LEFT, _TOP, _BOTTOM = 80, 26, 210
_MOST_POINTS, _MOST_DOTS = 500, 40
_LOGARITHMIC_FROM = 100  # times between the least and the greatest


def loss_history(fault: Fault) -> Figure | None:
    losses = [(step, loss) for step, loss in fault.losses or () if math.isfinite(loss)]
    if len(losses) < 2:
        return None
    stride = -(-len(losses) // _MOST_POINTS)
    # Each stretch keeps its highest point, so that no spike is lost.
    losses = [max(losses[at : at + stride], key=lambda point: point[1]) for at in range(0, len(losses), stride)]
    values = [loss for _, loss in losses]
    logarithmic = max(values) > _LOGARITHMIC_FROM * min(values) > 0
    heights = [math.log10(value) for value in values] if logarithmic else values
    steps = [step for step, _ in losses] + ([] if fault.step is None else [fault.step])
    x_of, y_of = scale(min(steps), max(steps), _LEFT + 10, WIDTH - 30), scale(min(heights), max(heights), _BOTTOM, _TOP)

    canvas = Canvas(_BOTTOM + 34)
    for tick in ticks(min(heights), max(heights), 5, 1 if logarithmic else 1e-300):
        canvas.line(_LEFT, y_of(tick), WIDTH - 20, y_of(tick))
        canvas.text(_LEFT - 8, y_of(tick), f"{10.0**tick if logarithmic else tick:g}", "end")
    for tick in ticks(min(steps), max(steps), 8, 1):
        canvas.text(x_of(tick), _BOTTOM + 20, f"{tick:,.0f}")
    points = [(x_of(step), y_of(height)) for (step, _), height in zip(losses, heights, strict=True)]
    canvas.shape("polyline", "curve", points=" ".join(f"{x:.1f},{y:.1f}" for x, y in points))
    for (step, loss), (x, y) in zip(losses, points, strict=True) if len(points) <= _MOST_DOTS else ():
        canvas.shape("circle", "dot", f"step {step}: {loss:.6g}", cx=x, cy=y, r=3)
    if fault.step is not None:
        canvas.line(x_of(fault.step), _TOP - 6, x_of(fault.step), _BOTTOM + 6, "edge")
        canvas.text(x_of(fault.step), _TOP - 16, f"the fault, at step {fault.step:,}", "end", "alarm")
    return Figure("losses", "The loss", canvas, "By step" + (", on a logarithmic scale." if logarithmic else "."))

"""Draw the timeline: a lane for each rank or group of ranks, with the first fault and what followed."""

from firstfault.model.timeline import Mark, Timeline
from firstfault.model.wording import counted
from firstfault.report.page.canvas import WIDTH, Canvas, Figure, scale, ticks

_LEFT, _TOP, _LANE, _COLUMN, _RADIUS = 156, 10, 24, 22, 5


def rank_timeline(timeline: Timeline) -> Figure:
    bottom = _TOP + _LANE * len(timeline.lanes)
    canvas = Canvas(bottom + 28)
    first = timeline.marks[0]
    for lane, name in enumerate(timeline.lanes):
        canvas.text(_LEFT - 12, _middle(lane), name, "end", "strong" if lane == first.lane else "dim", most=20)
        canvas.line(_LEFT, _middle(lane), WIDTH, _middle(lane))

    timed = [mark for mark in timeline.marks if mark.seconds] if any(m.seconds for m in timeline.marks[1:]) else []
    untimed = [mark for mark in timeline.marks if not (timed and mark.seconds)]
    kinds = sorted({mark.kind for mark in untimed})
    # Marks with no time stand in a column for each kind: beside the time axis, or across the width if there is none.
    column = _COLUMN if timed else (WIDTH - _LEFT) / len(kinds)
    edge = WIDTH - max(column * len(kinds), 60 if kinds else 0)
    for mark in untimed:
        x = edge + (WIDTH - edge) * (kinds.index(mark.kind) + 0.5) / len(kinds)
        _draw(canvas, timeline, mark, x, x)
    if timed:
        _draw_timed(canvas, timeline, timed, edge - 30, bottom)
        if untimed:
            canvas.line(edge, _TOP, edge, bottom, "axis")
            canvas.text((edge + WIDTH) / 2, bottom + 14, "no time")
    caption = (
        "Time after the first fault, by each report's own clock. A log line with no time takes its neighbour's."
        if timed
        else "The reports carry no times that can be compared, so each kind has a column."
    )
    legend = [
        (f"kind{number}", ("First fault: " if not number else "") + kind) for number, kind in enumerate(timeline.kinds)
    ]
    return Figure("timeline", "Timeline", canvas, f"{caption} The ring marks the first fault.", legend)


def _draw_timed(canvas: Canvas, timeline: Timeline, marks: list[Mark], right: float, bottom: float) -> None:
    moments = [moment for mark in marks for moment in mark.seconds or ()]
    low, high = min(moments), max(moments)
    x_of = scale(low, high, _LEFT + 20, right)
    for tick in ticks(low, high):
        canvas.line(x_of(tick), _TOP, x_of(tick), bottom)
        canvas.text(x_of(tick), bottom + 14, f"{tick:+g} s" if tick else "0")
    for mark in reversed(marks):
        start, end = map(x_of, mark.seconds or ())
        beside = [other for other in marks if other.lane == mark.lane and other.seconds]
        crowd = [other for other in beside if other.seconds and abs(x_of(other.seconds[0]) - start) < 2 * _RADIUS]
        _draw(canvas, timeline, mark, start, end, (crowd.index(mark) - (len(crowd) - 1) / 2) * 16 / len(crowd))


def _draw(canvas: Canvas, timeline: Timeline, mark: Mark, start: float, end: float, nudge: float = 0) -> None:
    y = _middle(mark.lane) + nudge
    when = f", from {mark.seconds[0]:+g} s" if mark.seconds else ""
    tip = f"{timeline.lanes[mark.lane]}: {timeline.kinds[mark.kind][:80]} ({counted(mark.count, 'report')}{when})"
    size = {"width": end - start + 2 * _RADIUS, "height": 2 * _RADIUS, "rx": _RADIUS}
    canvas.shape("rect", f"kind{mark.kind}", tip, x=start - _RADIUS, y=y - _RADIUS, **size)
    if mark is timeline.marks[0]:
        canvas.shape("circle", "ring", cx=start, cy=y, r=2 * _RADIUS)


def _middle(lane: int) -> float:
    return _TOP + _LANE * (lane + 0.5)

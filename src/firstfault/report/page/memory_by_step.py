"""Draw the device's memory step by step, up to an out-of-memory error."""

from firstfault.model.memory import Memory
from firstfault.model.wording import rounded_size
from firstfault.report.page.canvas import WIDTH, Canvas, Figure, scale, ticks

_LEFT, _TOP, _BOTTOM = 90, 26, 210
_MOST_POINTS = 500


def memory_by_step(memory: Memory) -> Figure | None:
    samples = memory.by_step[:: len(memory.by_step) // _MOST_POINTS + 1]
    if len(samples) < 2:
        return None
    steps, top = [sample.step for sample in samples], max(memory.capacity or 1, *(each.reserved for each in samples))
    x_of, y_of = scale(min(steps), max(steps), _LEFT + 10, WIDTH - 30), scale(0, top, _BOTTOM, _TOP)
    unit = 1024 ** ((top.bit_length() - 1) // 10)

    canvas = Canvas(_BOTTOM + 34)
    for tick in ticks(0, top / unit, 5):
        canvas.line(_LEFT, y_of(tick * unit), WIDTH - 20, y_of(tick * unit))
        canvas.text(_LEFT - 8, y_of(tick * unit), rounded_size(round(tick * unit)), "end")
    for tick in ticks(min(steps), max(steps), 8, 1):
        canvas.text(x_of(tick), _BOTTOM + 20, f"{tick:,.0f}")
    for style, sizes in (
        ("curve gap", [each.reserved for each in samples]),
        ("curve", [each.allocated for each in samples]),
    ):
        points = " ".join(f"{x_of(step):.1f},{y_of(size):.1f}" for step, size in zip(steps, sizes, strict=True))
        canvas.shape("polyline", style, points=points)
    if memory.capacity:
        canvas.line(_LEFT, y_of(memory.capacity), WIDTH - 20, y_of(memory.capacity), "edge")
        canvas.text(
            WIDTH - 20, y_of(memory.capacity) - 12, f"the limit, {rounded_size(memory.capacity)}", "end", "alarm"
        )
    caption = "As each step ended. The solid line is what tensors held; the dashed one, what the allocator reserved."
    return Figure("memory", "GPU memory", canvas, caption)

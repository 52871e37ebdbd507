"""Draw a buffer and the bad access beside or inside it."""

from firstfault.model.fault import Buffer
from firstfault.model.wording import counted, rounded_size
from firstfault.report.page.canvas import Canvas, Figure
from firstfault.report.rows import short

_START, _END, _TOP, _HEIGHT = 210, 690, 36, 36
_FURTHEST, _LEAST, _WIDEST = 110, 8, 80  # drawn sizes of the gap and of the access


def overrun(buffer: Buffer) -> Figure | None:
    size, offset = buffer.size, buffer.offset
    if size is None or (offset is None and not buffer.freed):
        return None
    canvas, middle, below = Canvas(112), _TOP + _HEIGHT / 2, _TOP + _HEIGHT + 14
    canvas.box(_START, _TOP, _END - _START, _HEIGHT, "freed" if buffer.freed else "buffer")
    canvas.text(_START, below, "0")
    canvas.text(_END, below, f"{size:,}")
    if offset is not None:
        x, width, where = _placed(size, offset, buffer.reach or 1)
        if not 0 <= offset <= size:
            canvas.line(x, middle, _START if offset < 0 else _END, middle, "gap")
        canvas.box(x, _TOP - 4, width, _HEIGHT + 8, "bad")
        anchor, at = ("start", x) if x < (_START + _END) / 2 else ("end", x + width)
        canvas.text(at, _TOP - 18, f"byte {offset:,}: {where}", anchor, "alarm")
    state = ", already freed" if buffer.freed else ""
    name = f"{(buffer.name or 'the buffer')[:40]}: {counted(size, 'byte')}{state}"
    canvas.text((_START + _END) / 2, below + 14, name, style="strong")
    facts = [f"The bad access reaches over {counted(buffer.reach, 'byte')}."] if buffer.reach else []
    facts += [f"Allocated from {short(buffer.allocated_from)}."] if buffer.allocated_from else []
    return Figure("buffer", "The buffer and the access", canvas, " ".join([*facts, "Not to scale."]))


def _placed(size: int, offset: int, reach: int) -> tuple[float, float, str]:
    """Where to draw the access, how wide, and that in words."""
    per_byte = (_END - _START) / max(size, 1)
    width = min(max(reach * per_byte, _LEAST), _WIDEST)

    def gap(distance: int) -> float:
        return min(max(distance * per_byte, 2 * _LEAST), _FURTHEST) if distance > 0 else 0

    if offset < 0:
        return _START - gap(-offset - reach) - width, width, f"{rounded_size(-offset)} before the start"
    if offset >= size:
        where = f"{rounded_size(offset - size)} past the end" if offset > size else "the first past the end"
        return _END + gap(offset - size), width, where
    if offset + reach > size:
        return _END - width / 2, width, "begins inside and runs past the end"
    return min(_START + offset * per_byte, _END - width), width, "inside"

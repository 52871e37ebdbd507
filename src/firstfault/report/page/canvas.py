"""Draw in SVG. Colours are classes of style.css, so that a drawing follows the light or dark theme."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from xml.etree.ElementTree import Element, SubElement, tostring

from firstfault.report.text import bounded

WIDTH = 900
Scale = Callable[[float], float]


class Canvas:
    def __init__(self, height: float) -> None:
        self._root = Element("svg", viewBox=f"0 0 {WIDTH} {height:g}", role="img")

    def shape(self, tag: str, style: str, tip: str | None = None, **attributes: float | str) -> Element:
        spelled = {
            name.replace("_", "-"): value if isinstance(value, str) else f"{round(value, 2):g}"
            for name, value in attributes.items()
        }
        element = SubElement(self._root, tag, {"class": style, **spelled})
        if tip:
            SubElement(element, "title").text = bounded(tip)
        return element

    def box(self, x: float, y: float, width: float, height: float, style: str, tip: str | None = None) -> None:
        self.shape("rect", style, tip, x=x, y=y, width=width, height=height)

    def line(self, x1: float, y1: float, x2: float, y2: float, style: str = "grid") -> None:
        self.shape("line", style, x1=x1, y1=y1, x2=x2, y2=y2)

    def text(self, x: float, y: float, text: str, anchor: str = "middle", style: str = "dim", most: int = 110) -> None:
        """Centred on `y`, and cut to `most` characters."""
        shown = bounded(text)
        element = self.shape("text", style, x=x, y=y + 4, text_anchor=anchor)
        element.text = shown if len(shown) <= most else shown[: most - 1] + "…"

    def __html__(self) -> str:
        """The template takes this as markup. ElementTree has escaped all the text in it."""
        return tostring(self._root, encoding="unicode")


@dataclass(frozen=True)
class Figure:
    name: str  # its id in the page
    title: str
    canvas: Canvas
    caption: str
    legend: Sequence[tuple[str, str]] = ()  # a class and its meaning


def scale(low: float, high: float, start: float, end: float) -> Scale:
    """Takes `low` to `start` and `high` to `end`. Halves are subtracted, as the whole range may overflow."""
    if low == high:
        return lambda _: (start + end) / 2
    return lambda value: start + (value / 2 - low / 2) / ((high / 2 - low / 2) or 1) * (end - start)


def ticks(low: float, high: float, most: int = 6, least_step: float = 1e-300) -> list[float]:
    """Round numbers within the range."""
    if low == high:
        return [low]
    rough = max(high / most - low / most, least_step)
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
    return [step * count for count in range(math.ceil(low / step), math.floor(high / step) + 1)]

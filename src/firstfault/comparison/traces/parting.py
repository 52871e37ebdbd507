"""One pair of values at which two runs part, with what is needed to describe it."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from firstfault.comparison.traces.alignment import Side
from firstfault.comparison.traces.distances import Distances
from firstfault.model.cause import Certainty
from firstfault.model.divergence import Reason
from firstfault.model.fault import Location, Note, Step
from firstfault.runfolder.op_trace import RowKind, Site

_LONGEST_STRETCH = 20_000
_SUBJECTS = {
    RowKind.LOSS: "the loss",
    RowKind.BACKWARD: "the loss",
    RowKind.INPUT: "an input",
    RowKind.READ: "a value that Python reads",
}


@dataclass
class Why:
    reason: Reason
    summary: str
    row: int  # of B, which the verdict points at
    evidence: list[Note] = field(default_factory=list)
    advice: list[Step] = field(default_factory=list)
    phase: str | None = None  # if it is not that row's
    certainty: Certainty = Certainty.OBSERVED
    step: int | None = None  # if it is not that row's


@dataclass
class Stretch:
    """A value in one run, and the rows with no partner that lead to it from the nearest paired ones."""

    side: Side
    row: int
    unpaired: list[int]
    inputs: list[int]

    @classmethod
    def before(cls, side: Side, row: int) -> "Stretch":
        graph, seen, pending, inputs = side.graph, {row}, [row], []
        unpaired: list[int] = []
        while pending and len(unpaired) < _LONGEST_STRETCH:
            for parent in graph.parents(pending.pop()):
                if parent not in seen:
                    seen.add(parent)
                    if side.partners[parent] >= 0:
                        inputs.append(parent)
                    elif side.steps[parent] >= side.steps[row] - 1:
                        unpaired.append(parent)
                        pending.append(parent)
        return cls(side, row, sorted(unpaired), sorted(inputs))

    @property
    def site(self) -> Site:
        return self.side.graph.site(self.row)

    def rows_of(self, *kinds: RowKind) -> list[int]:
        return [row for row in self.unpaired if self.side.graph.site(row).kind in kinds]

    def inputs_of(self, *kinds: RowKind) -> list[int]:
        return [row for row in self.inputs if self.side.graph.site(row).kind in kinds]


class Parting:
    def __init__(self, distances: Distances, row: int, unseeded: list[str]) -> None:
        self.distances, self.alignment, self.row, self.unseeded = distances, distances.alignment, row, unseeded
        self.a, self.b = self.alignment.a.graph, self.alignment.b.graph
        self.partner = int(self.alignment.b.partners[row])
        self.site, self.step = self.b.site(row), int(self.b.steps[row])

    def at(self, row: int) -> "Parting":
        return Parting(self.distances, row, self.unseeded)

    @cached_property
    def stretches(self) -> tuple[Stretch, Stretch]:
        return Stretch.before(self.alignment.a, self.partner), Stretch.before(self.alignment.b, self.row)

    @property
    def subject(self) -> str:
        """Name the value: `the result of linear in layers.0`, `the gradient of head.bias`."""
        site = self.site
        if site.kind in (RowKind.GRADIENT, RowKind.APPLIED):
            made = self.b.site(self.b.first_parent[self.row])
            return f"the gradient of {site.name or f'the result of {made.operator}{within(made)}'}"
        if site.kind in (RowKind.OUTPUT, RowKind.PREDICTION):
            return f"the output of {site.module}"
        if site.kind in (RowKind.RESULT, RowKind.CAST):
            return f"the result of {site.operator}{within(site)}"
        return site.name or _SUBJECTS.get(site.kind, f"a value{within(site)}")

    @cached_property
    def maker(self) -> int:
        """B's row for the operator that made the value. For a gradient, that is the one whose backward did."""
        graph = self.b
        row = int(graph.first_parent[self.row]) if graph.is_mark[self.row] else self.row
        if graph.site(row).kind is RowKind.GRADIENT:
            users = [at for at in graph.parents(row)[1:] if graph.site(at).kind in (RowKind.RESULT, RowKind.CAST)]
            return max(users, default=int(graph.first_parent[row]))
        return row

    @property
    def phase(self) -> str | None:
        """Say if it is a gradient, whose maker's own phase is forward."""
        return "backward" if self.site.phase == "backward" else None

    @property
    def operation(self) -> str:
        """Name the maker: `index_add_ in layers.0`, `the backward of gather`."""
        site = self.b.site(self.maker)
        return f"{'the backward of ' if self.phase else ''}{site.operator}{within(site)}"

    @property
    def when(self) -> str:
        """` at step 3`, or nothing for a program that has no steps."""
        return f" at step {self.step:,}" if self.b.trace.about.steps or self.step else ""

    @property
    def by(self) -> str:
        """` by 12%`, or nothing where a distance means little."""
        return "" if self.distances.unlike[self.row] else f" by {percent(self.distances.apart[self.row])}"

    @property
    def inputs_are(self) -> str:
        incoming = self.distances.incoming[self.row]
        return f"inputs that agree to {percent(incoming)}" if incoming else "equal inputs"

    def values(self) -> Note:
        rows = [["", "type", "shape", "device", "mean", "rms", "largest"]]
        for name, graph, row in (("A", self.a, self.partner), ("B", self.b, self.row)):
            form, summary = graph.form(row), graph.trace.summaries[graph.summaries[row]]
            count = max(int(summary["elements"]) - int(summary["left_out"]), 1)
            numbers = (summary["sum"] / count, np.sqrt(summary["squares"] / count), summary["peak"])
            rows.append([name, form.dtype, str(list(form.shape)), form.device, *(f"{value:.6g}" for value in numbers)])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.ljust, cells, widths)).rstrip() for cells in rows]
        allowed = self.distances.allowed[self.row]
        beyond = self.by and self.distances.apart[self.row] > allowed
        text = f"they differ{self.by}" + (f", where rounding explains {percent(allowed)}" if beyond else "")
        return Note(
            text + (f"; B's is {factor:.4g} times A's" if (factor := self._factor()) else ""), "values", lines=lines
        )

    def _factor(self) -> float | None:
        """Return the number that A's value was multiplied by, if that is all that happened."""
        one, other = (
            graph.field("sketch", row).astype(float) for graph, row in ((self.a, self.partner), (self.b, self.row))
        )
        if np.count_nonzero(one) < 4 or self.distances.unlike[self.row]:
            return None
        factor = float(one @ other / (one @ one))
        exact = np.linalg.norm(other - factor * one) < 0.05 * np.linalg.norm(other - one)
        return factor if exact and f"{factor:.4g}" != "1" else None


def percent(share: float) -> str:
    """`12%`, `0.34%`, `2e-07`."""
    return f"{share:.0e}" if share < 1e-4 else f"{100 * share:.0f}%" if share >= 0.1 else f"{100 * share:.2g}%"


def brief(line: Location | None) -> str:
    return f"{Path(line.file or '').name}:{line.line}" if line else "an unknown line"


def within(site: Site) -> str:
    return f" in {site.module}" if site.module else ""

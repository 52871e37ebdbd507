"""Tabulate the distance between two runs by layer and step."""

import numpy as np

from firstfault.comparison.traces.distances import Distances
from firstfault.comparison.traces.parting import brief
from firstfault.model.divergence import Drift
from firstfault.runfolder.op_trace import RowKind, Site

_MOST_LAYERS, _MOST_STEPS = 48, 64


def _label(site: Site) -> str:
    return "the loss" if site.kind is RowKind.LOSS else site.module or f"{brief(site.line)} {site.operator}"


def drift(distances: Distances) -> Drift | None:
    graph, paired = distances.alignment.b.graph, distances.alignment.b.partners >= 0
    shown = graph.is_a(RowKind.OUTPUT, RowKind.PREDICTION) & paired
    shown = shown | graph.is_a(RowKind.LOSS) if shown.any() else graph.is_a(RowKind.RESULT, RowKind.APPLIED)
    if not len(rows := np.flatnonzero(shown & paired & graph.is_float)):
        return None
    numbers: dict[str, int] = {}  # sites are numbered as they first run
    of_site = np.zeros(len(graph.trace.sites), np.int64)
    for index in np.flatnonzero(np.bincount(graph.sites[rows])):
        site = graph.trace.sites[index]
        of_site[index] = numbers.setdefault(
            site.name or "" if site.kind is RowKind.APPLIED else _label(site), len(numbers)
        )
    steps, columns = np.unique(graph.steps[rows], return_inverse=True)
    tall, wide = -(-len(numbers) // _MOST_LAYERS), -(-len(steps) // _MOST_STEPS)
    layers, firsts = list(numbers)[::tall], steps[::wide].tolist()
    cells = np.full((len(layers), len(firsts)), -1, np.float32)
    np.maximum.at(cells, (of_site[graph.sites[rows]] // tall, columns // wide), distances.apart[rows])
    table = [[None if cell < 0 else float(f"{cell:.2g}") for cell in line] for line in cells.tolist()]
    return Drift(layers=layers, steps=firsts, distances=table)

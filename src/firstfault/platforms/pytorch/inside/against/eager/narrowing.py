"""Bisect a wrong region down to the fewest consecutive operators that still go wrong when they are compiled."""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch.fx import GraphModule, Node

from ...compile.graphs import Walk, cut, needed_by, operations, without_checkpoints
from ...compile.inputs import Inputs, Part, Results, Seeds
from .rounding import Mismatch, find_mismatch

_MOST_SECONDS = 180.0  # other ranks may be waiting for this one

Compile = Callable[[GraphModule], Callable[..., Any]]


@dataclass
class Case:
    """A graph with inputs. With seeds, its gradients are compared in place of its outputs."""

    graph: GraphModule
    inputs: Inputs
    seeds: Seeds | None = None

    def compare(self, actual: Results, expected: Results | None = None, casts: bool = False) -> Mismatch | None:
        run_eagerly = partial(self.inputs.run, self.graph.forward, self.seeds)
        return find_mismatch(actual, run_eagerly() if expected is None else expected, run_eagerly, casts)

    def goes_wrong(self, compile_graph: Compile) -> Mismatch | None:
        """Compile it, and compare. Raises what the compiler raises."""
        return self.compare(self.inputs.run(compile_graph(self.graph), self.seeds))

    def backward(self) -> "Case":
        """The same graph and inputs, with random gradients for its outputs."""
        generator = torch.Generator().manual_seed(0)
        seeds = {
            key: torch.randn(tensor.shape, generator=generator, device="cpu").to(tensor)
            for key, tensor in self.inputs.run(self.graph.forward).items()
            if key[0] is Part.OUTPUT and (tensor.is_floating_point() or tensor.is_complex())
        }
        return replace(self, seeds=seeds)


def narrow(case: Case, mismatch: Mismatch, compile_graph: Compile) -> tuple[Case, Mismatch, bool]:
    """Return the smallest wrong part found, and whether it is right without its last operator.

    The end is cut first. A part returns only what later operators read, so that what was fused stays fused.
    """
    deadline = time.monotonic() + _MOST_SECONDS
    with suppress(Exception):
        if (flat := without_checkpoints(case.graph)) and (again := replace(case, graph=flat).goes_wrong(compile_graph)):
            case, mismatch = replace(case, graph=flat), again
    nodes = operations(case.graph)
    best = case, mismatch

    def is_wrong(start: int, end: int) -> bool | None:
        nonlocal best
        try:
            part = _part(case, nodes[start:end])
            found = part.goes_wrong(compile_graph)
        except Exception:  # not every part can stand alone
            return None
        best = (part, found) if found else best
        return found is not None

    right, end, certain = 0, len(nodes), True
    while end - right > 1 and time.monotonic() < deadline:
        middle = (right + end) // 2
        if wrong := is_wrong(0, middle):
            end = middle
        else:
            right, certain = middle, wrong is not None
    start, too_late, length = 0, end, 1
    while too_late - start > 1 and time.monotonic() < deadline:
        middle = max(end - length, (start + too_late) // 2)  # the wrong part is usually short
        start, too_late = (middle, too_late) if is_wrong(middle, end) else (start, middle)
        length *= 2
    return *best, certain and end - right <= 1


def _part(case: Case, nodes: list[Node]) -> Case:
    """Cut these operations out, with the values that eager gives them."""
    parts = []

    def take_inputs(node: Node, values: Mapping[Node, Any], run: Callable[[], Any]) -> Any:
        if node is nodes[0]:
            graph, arguments = cut(case.graph, nodes, {source: values[source] for source in needed_by(nodes)})
            parts.append(Case(graph, case.inputs.with_values(arguments)))
        return run()

    case.inputs.run(Walk(case.graph, take_inputs).run)
    return parts[0] if case.seeds is None else parts[0].backward()

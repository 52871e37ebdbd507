"""Record the gradients that enter and leave one call of a region, in the program's own backward pass.

Hooks on the call's autograd nodes copy them. They add no node, so the program's gradients stay the same to the bit.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..base.safe_hooks import unobserved
from .inputs import Key, Part, Results

Edge = tuple[Any, int]  # an autograd node, and which of its gradients
_next_node_number = torch._C._autograd._get_sequence_nr


class Boundary:
    """Where the gradients of a call's arguments go. Make it just before the call."""

    def __init__(self, args: Sequence[Any]) -> None:
        tensors = [(at, value) for at, value in enumerate(args) if isinstance(value, Tensor) and value.requires_grad]
        self._leaves = {id(tensor): at for at, tensor in tensors if tensor.is_leaf}
        self._edges = {(tensor.grad_fn, tensor.output_nr): at for at, tensor in tensors if not tensor.is_leaf}
        self._first_node = _next_node_number()

    def argument_at(self, edge: Edge) -> int | None:
        return self._leaves.get(id(edge[0].variable)) if hasattr(edge[0], "variable") else self._edges.get(edge)

    def encloses(self, edge: Edge) -> bool:
        return edge not in self._edges and self._first_node <= edge[0]._sequence_nr() < _next_node_number()


class Gradients:
    """The gradients of one call. `on_done` gets this object when the first backward pass through the call has ended."""

    def __init__(self, safely: Callable[[Callable[..., None]], Any], on_done: Callable[["Gradients"], None]) -> None:
        self.seeds: dict[Key, Tensor] = {}
        self.of_inputs: Results = {}
        self.complete = False  # the pass wanted every gradient, so one that is missing is 0
        self._safely = safely
        self._on_done: Callable[[Gradients], None] | None = on_done
        self._pass: int | None = None
        self._views: list[tuple[Tensor, int]] = []

    def attach(self, boundary: Boundary, results: Results) -> bool:
        """Hook the nodes between a call's results and its arguments. False if a gradient leaves by another way."""
        roots: dict[Edge, Key] = {}
        for key, tensor in results.items():
            if tensor.grad_fn is not None and boundary.encloses(edge := (tensor.grad_fn, tensor.output_nr)):
                roots.setdefault(edge, key)
                if tensor._is_view():
                    self._views.append((tensor.detach(), tensor._version))
        if (routes := _routes(boundary, roots)) is None:
            return False
        for (node, position), key in roots.items():
            node.register_prehook(self._safely(partial(self._entering, position, key)))
        for node, targets in routes.items():
            node.register_hook(self._safely(partial(self._leaving, targets)))
        return True

    def _in_first_pass(self) -> bool:
        if self._pass is None:
            self._pass, self.complete = torch._C._current_graph_task_id(), torch.autograd._is_checkpoint_valid()
            torch.autograd.Variable._execution_engine.queue_callback(self._safely(self._end))
        return self._pass == torch._C._current_graph_task_id()

    def _entering(self, position: int, key: Key, gradients: Sequence[Tensor | None]) -> None:
        if self._in_first_pass():
            _add(self.seeds, key, gradients[position], 1)

    def _leaving(self, targets: list[tuple[int, Key]], gradients: Sequence[Tensor | None], _: object) -> None:
        if self._in_first_pass():
            for position, key in targets:
                # What the region sends to its own output is no part of that output's seed.
                sums, sign = (self.of_inputs, 1) if key[0] is Part.GRADIENT else (self.seeds, -1)
                _add(sums, key, gradients[position], sign)

    def _end(self) -> None:
        # Writing to a view sends its gradient straight to its base, past our hook.
        bypassed = any(view._version != version for view, version in self._views)
        on_done, self._on_done, self._views = self._on_done, None, []
        if on_done and not bypassed:
            on_done(self)
        self.seeds, self.of_inputs = {}, {}  # the program may keep its graph, and with it this object


def _routes(boundary: Boundary, roots: dict[Edge, Key]) -> dict[Any, list[tuple[int, Key]]] | None:
    """Find the call's nodes that send a gradient to one of its arguments or results, and which gradient that is."""
    routes: defaultdict[Any, list[tuple[int, Key]]] = defaultdict(list)
    pending = list(seen := {node for node, _ in roots})
    while pending:
        node = pending.pop()
        for position, edge in enumerate(node.next_functions):
            if edge[0] is None:
                continue
            if (at := boundary.argument_at(edge)) is not None:
                routes[node].append((position, (Part.GRADIENT, at)))
            elif not boundary.encloses(edge):
                return None
            elif edge[0] not in seen:
                seen.add(edge[0])
                pending.append(edge[0])
            if edge in roots:
                routes[node].append((position, roots[edge]))
    return routes


def _add(sums: dict[Key, Tensor], key: Key, gradient: Tensor | None, sign: int) -> None:
    if gradient is not None:
        with unobserved():
            term = gradient.to_dense() * sign
            sums[key] = sums[key] + term if key in sums else term

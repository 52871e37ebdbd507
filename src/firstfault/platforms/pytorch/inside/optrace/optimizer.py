"""Record the loss, and an optimizer's step as one operator: from gradients, state and settings to new weights."""

import weakref
from collections.abc import Iterator
from typing import Any

from torch import Tensor
from torch.optim import Optimizer

from ..observe.observer import Observer
from ..training.loop import Listener
from .rows import Place, Rows
from .values import Value

# These choose an implementation, or are a scheduler's notes.
_NOT_SETTINGS = frozenset({"params", "foreach", "fused", "capturable", "differentiable", "initial_lr"})


class Steps(Listener):
    def __init__(self, observer: Observer, rows: Rows) -> None:
        self._observer, self._rows = observer, rows
        self._inputs: dict[int, list[int]] = {}  # the rows that each parameter's update is made from, by its id
        self._earlier: weakref.WeakKeyDictionary[Optimizer, dict[int, list[int]]] = weakref.WeakKeyDictionary()
        self._had_loss = False

    def loss(self, loss: Tensor) -> None:
        self._had_loss = True
        self._tell(self._record_loss, loss)

    def stepping(self, optimizer: Optimizer) -> None:
        self._had_loss = False
        self._tell(self._record_inputs, optimizer, True)

    def stepped(self, optimizer: Optimizer) -> None:
        if self._had_loss:  # in a closure, so the gradients are new
            self._tell(self._record_inputs, optimizer, False)
        self._tell(self._record_weights, optimizer)

    def _tell(self, method: Any, *subject: object) -> None:
        if self._observer.on and self._observer.capture is None:
            self._observer.tell(method, *subject)

    def _record_loss(self, loss: Tensor) -> None:
        rows = self._rows
        place, value = rows.here(), rows.values.of(loss)
        if value.is_current(loss) and value.row is not None:
            rows.add_mark(rows.site("loss", "", place), (value.row,))
        elif rows.writer.count:  # GradScaler's listener has only a detached copy
            rows.add(loss, rows.site("loss", "", place), (rows.writer.count - 1,))

    def _parameters(self, optimizer: Optimizer) -> Iterator[tuple[int, Tensor, Value]]:
        number = 0
        for index, group in enumerate(optimizer.param_groups):
            for parameter in group["params"]:
                value = self._rows.values.of(parameter)
                value.name = value.name or f"parameter {number}"
                number += 1
                yield index, parameter, value

    def _record_inputs(self, optimizer: Optimizer, with_state: bool) -> None:
        rows, operator = self._rows, f"{type(optimizer).__name__}.step"
        place = rows.here()
        if with_state:
            settings = [self._settings(group, at, operator, place) for at, group in enumerate(optimizer.param_groups)]
            self._inputs = {}
        earlier = self._earlier.get(optimizer, {})
        for index, parameter, value in self._parameters(optimizer):
            if not parameter.requires_grad and parameter.grad is None:
                continue
            weight = rows.current(parameter, value, place) if with_state else value.row
            inputs = self._inputs.setdefault(id(parameter), [])
            if weight is None:
                continue
            if with_state:
                inputs += [weight, *settings[index]]
                parents = earlier.get(id(parameter), [])
                if rows.gap is not None and min(parents, default=-1) < rows.gap:
                    parents = [rows.gap]
                for key, state in optimizer.state.get(parameter, {}).items():
                    if isinstance(state, Tensor):
                        site = rows.site("state", operator, place, f"{value.name}: {key}", "optimizer")
                        inputs += _some(rows.add(state, site, parents))
            if parameter.grad is not None:
                inputs += _some(self._gradient(parameter.grad, value, place))

    def _gradient(self, tensor: Tensor, owner: Value, place: Place) -> int | None:
        """Mark the gradient as it is applied, which is after any clipping or unscaling."""
        rows = self._rows
        value = rows.values.of(tensor)
        value.gradient_of = owner
        row = rows.current(tensor, value, place)
        return None if row is None else rows.add_mark(rows.site("applied", "", place, owner.name, "backward"), (row,))

    def _settings(self, group: dict[str, Any], index: int, operator: str, place: Place) -> list[int]:
        rows, found = self._rows, []
        for key, setting in group.items():
            for at, item in enumerate(
                setting if isinstance(setting, (tuple, list)) and key not in _NOT_SETTINGS else [setting]
            ):
                if key not in _NOT_SETTINGS and isinstance(item, (int, float, Tensor)):
                    name = f"{key}[{at}]" if item is not setting else key
                    site = rows.site(
                        "setting", operator, place, f"{name} of group {index}" if index else name, "optimizer"
                    )
                    found += _some(
                        rows.add(item, site, ()) if isinstance(item, Tensor) else rows.add_number(item, site)
                    )
        return found

    def _record_weights(self, optimizer: Optimizer) -> None:
        rows, operator = self._rows, f"{type(optimizer).__name__}.step"
        place = rows.here()
        for _, parameter, value in self._parameters(optimizer):
            if inputs := self._inputs.get(id(parameter)):
                value.memory.written(None)
                value.describe(
                    parameter,
                    rows.add(parameter, rows.site("update", operator, place, value.name, "optimizer"), inputs),
                )
        if self._inputs:
            self._earlier[optimizer], self._inputs = self._inputs, {}


def _some(row: int | None) -> list[int]:
    return [] if row is None else [row]

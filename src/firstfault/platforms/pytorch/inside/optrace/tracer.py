"""Record each operator's results, the rows that they were made from, and later their gradients."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from ..base.values import tensors_in
from ..observe.functions import Function, Use
from ..observe.module_calls import ModuleCalls
from ..observe.observer import After, Observer, Watcher
from ..observe.regions import LOADER, REPLAY
from .randomness import generator_row
from .rows import Place, Rows
from .values import Value

_is_alias_of = torch._C._is_alias_of  # type: ignore[attr-defined]
_SHOWN = (int, float, bool, str, torch.dtype)
_MOST_EDGES = 1024  # for one call; with more, its inputs are joined in one row
_LONGEST_LIST = 8
_MOST_SHOWN = 200  # characters
_COMPUTES, _RESHAPES, _GRADIENT = Use.COMPUTES, Use.RESHAPES, Use.GRADIENT  # a member of an enum is slow to look up


class Tracer(Watcher):
    def __init__(self, observer: Observer, modules: ModuleCalls, rows: Rows) -> None:
        self._observer, self._modules, self._rows, self._values = observer, modules, rows, rows.values

    def before(self, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> After | None:
        use = function.use
        if use is _COMPUTES:
            return self._computing(function, args, kwargs)
        if use is Use.ALLOCATES:
            return self._allocated
        if args and isinstance(args[0], Tensor):
            if use is _RESHAPES:
                return partial(self._reshaped, function, args[0], bool(kwargs.get("non_blocking")))
            if use is _GRADIENT:
                return partial(self.note_gradient, args[0])
        place = self._rows.here()
        if use is Use.EXPOSES:
            self._exposing(function, list(tensors_in((args, kwargs))), place)
        elif use is not _RESHAPES:
            site = self._rows.site("read" if use is Use.READS else "backward", function.name, place)
            for row in self._consume(list(tensors_in(args[:1])), place):
                self._rows.add_mark(site, (row,))
            if function.name in ("numpy", "array"):
                return lambda _: self._rows.watch_if_shared(args[0], self._values.of(args[0]))
        return None

    def _computing(self, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> After:
        rows, tensors, shown = self._rows, [], []
        for item in args:
            if isinstance(item, Tensor):
                tensors.append(item)
            elif function.opaque:
                tensors += self._weights_of(item) if isinstance(item, Module) else tensors_in((item,))
            elif text := _show(item, tensors):
                shown.append(text)
        written = list(tensors_in(args[:1] or kwargs.values())) if function.writes or kwargs.get("inplace") else []
        for name, item in kwargs.items():
            if name == "out":
                written = list(tensors_in((item,)))
            elif text := _show(item, tensors):
                shown.append(f"{name}={text}")
        if function.updates_statistics and kwargs.get("training"):
            written = list(tensors_in(args[1:3]))
        place = rows.here()
        read = tensors[len(written) or 1 :] if function.ignores_first else tensors
        if function.writes or function.name == "getitem":  # as when `empty` is filled piece by piece
            read = [tensor for at, tensor in enumerate(read) if at or not self._is_unwritten(tensor, tensors)]
        parents = self._consume(read, place)
        if function.random or function is LOADER:
            parents += generator_row(rows, function, tensors, kwargs, place)
        arguments = rows.writer.arguments(", ".join(shown)[:_MOST_SHOWN])
        return partial(
            self._computed, function, tensors, written, parents, place, arguments, bool(kwargs.get("non_blocking"))
        )

    def _is_unwritten(self, tensor: Tensor, tensors: list[Tensor]) -> bool:
        return tensor is tensors[0] and self._values.of(tensor).unwritten

    def _weights_of(self, module: Module) -> list[Tensor]:
        self._modules.name_of(module)
        return [*Module.parameters(module), *Module.buffers(module)]

    def _consume(self, tensors: list[Tensor], place: Place) -> list[int]:
        found = []
        for tensor in tensors:
            value = self._values.of(tensor)
            row = self._rows.current(tensor, value, place)
            if row is not None:
                found.append(row)
                if not value.hooked and tensor.requires_grad:
                    self._hook(tensor, value, row)
        return found

    def _hook(self, tensor: Tensor, value: Value, row: int) -> None:
        """Done when a value is used, since an autograd.Function's result has no node when it is made."""
        if (node := tensor.grad_fn) is not None:
            value.hooked = True
            node.register_prehook(partial(self._observer.tell, self._got_gradient, row, tensor.output_nr))

    def _got_gradient(self, row: int, index: int, gradients: tuple[Tensor | None, ...]) -> None:
        rows, observer = self._rows, self._observer
        if (gradient := gradients[index]) is not None and observer.on and observer.capture is None:
            site = rows.site("gradient", "backward", (None, None, None), phase="backward")
            rows.add(gradient, site, (row,), step=rows.training.step_of_backward())

    def _computed(
        self,
        function: Function,
        tensors: list[Tensor],
        written: list[Tensor],
        parents: list[int],
        place: Place,
        arguments: int,
        non_blocking: bool,
        result: Any,
    ) -> None:
        rows = self._rows
        results = [result] if isinstance(result, Tensor) else list(tensors_in((result,)))
        if function is REPLAY:
            written, results = results, []
        given = {id(tensor) for tensor in (*tensors, *written)}
        outputs = [tensor for tensor in results if id(tensor) not in given] + written
        kind, phase = ("input", "input") if function is LOADER else ("result", "forward")
        in_pairs = function.on_lists and outputs and len(parents) >= len(outputs)
        if not in_pairs and len(outputs) * len(parents) > _MOST_EDGES:
            parents = [rows.add_mark(rows.site("join", function.name, place), parents)]
        base = self._values.of(tensors[0]) if tensors else None
        site = rows.site(kind, function.name, place, phase="optimizer" if base and base.gradient_of else phase)
        listed = len(parents) - len(parents) % max(len(outputs), 1)  # the rest are shared by all the pairs
        for at, tensor in enumerate(outputs):
            in_place = at >= len(outputs) - len(written)
            is_view = base is not None and not in_place and _is_alias_of(tensor, tensors[0])
            value = self._values.of(tensor, base.memory if base and is_view else None)
            partly_filled = value.unwritten and function.name == "setitem"
            if partly_filled or (base and is_view and base.unwritten) or (non_blocking and tensor.is_cpu):
                value.unwritten = True
                value.memory.written(parents[0] if parents else None)
                continue
            own = parents[at : listed : len(outputs)] + parents[listed:] if in_pairs else parents
            row = rows.add(tensor, site, own, arguments)
            if in_place:
                value.memory.written(row)
            value.describe(tensor, row)
        if function.opaque and function is not LOADER:
            made = [row for tensor in outputs if (row := self._values.of(tensor).row) is not None]
            rows.last_region = rows.add_mark(rows.site("join", function.name, place), made or parents)

    def _reshaped(self, function: Function, source: Tensor, non_blocking: bool, result: Any) -> None:
        if result is source or not isinstance(result, Tensor):
            return
        rows, before = self._rows, self._values.of(source)
        is_view = _is_alias_of(result, source)
        value = self._values.of(result, before.memory if is_view else None)
        is_known = before.row is not None or before.name or before.gradient_of or source.requires_grad
        copies_what_was_filled = not is_view and before.memory.changes > 0
        if (before.unwritten or not is_known) and not copies_what_was_filled:
            value.unwritten = before.unwritten
            return  # it is recorded when it is first used
        place = rows.here()
        parents = self._consume([source], place)
        # A copy to the host may not have arrived yet.
        if result.dtype is source.dtype or (non_blocking and result.is_cpu):
            value.describe(result, before.row)
            value.hooked = True
        else:
            value.describe(result, rows.add(result, rows.site("cast", function.name, place), parents))

    def _allocated(self, result: Any) -> None:
        if isinstance(result, Tensor):
            value = self._values.of(result)
            value.unwritten, value.changes = True, -1

    def _exposing(self, function: Function, tensors: list[Tensor], place: Place) -> None:
        # A kernel is taken to read the parameters that it is given, and perhaps to write all else.
        weights = [item for item in tensors if function.name == "data_ptr" and isinstance(item, torch.nn.Parameter)]
        values = [] if weights else [self._values.of(tensor) for tensor in tensors]
        named: list[Tensor] = [weight for weight in weights if self._values.of(weight).name]
        parents = self._consume(named, place) + [value.row for value in values if value.row is not None]
        # A kernel's launcher asks for its arguments' addresses one after another.
        if self._rows.last_exposure == self._rows.writer.count - 1:
            parents.append(self._rows.last_exposure)
        row = self._rows.last_exposure = self._rows.add_mark(self._rows.site("join", function.name, place), parents)
        for value in values:
            value.memory.exposed_at = row
            value.memory.written(None)

    def note_gradient(self, owner: Tensor, gradient: Tensor | None) -> None:
        if gradient is not None:
            self._values.of(gradient).gradient_of = self._values.of(owner)

    def found_model(self, model: Module) -> None:
        for module in Module.modules(model):
            prefix = self._modules.path_of(module) or ("" if module._modules else type(module).__name__)
            for name, tensor in (*module._parameters.items(), *module._buffers.items()):
                if tensor is not None and (value := self._values.of(tensor)).name is None:
                    # How it was initialised does not matter if a checkpoint was then loaded, so it starts afresh.
                    value.name, value.row, value.changes = f"{prefix}.{name}".lstrip("."), None, -1
                    value.unwritten, value.memory.writers, value.memory.exposed_at = False, (), None

    def module_returned(self, result: Any, outermost: bool) -> None:
        rows = self._rows
        place = rows.here()
        for at, tensor in enumerate([result] if isinstance(result, Tensor) else tensors_in((result,))):
            value = self._values.of(tensor)
            if not value.unwritten and (row := rows.current(tensor, value, place)) is not None:
                rows.add_mark(rows.site("prediction" if outermost else "output", "", place, str(at)), (row,))


def _show(item: Any, tensors: list[Tensor]) -> str:
    """Return an argument as text, and add the tensors in it to `tensors`. Devices and unknown objects are left out."""
    if isinstance(item, Tensor):
        tensors.append(item)
    elif isinstance(item, _SHOWN):
        return repr(item)
    elif isinstance(item, (list, tuple)):
        if len(item) > _LONGEST_LIST and not isinstance(item[0], Tensor):
            return ""  # data, which the result's fingerprint covers
        shown = [text for member in item if (text := _show(member, tensors))]
        return f"({', '.join(shown)})" if shown else ""
    elif isinstance(item, slice):
        return ":".join(_show(part, tensors) for part in (item.start, item.stop, item.step)).removesuffix(":")
    return ""

"""One trace as a graph of values, in arrays with an element for each row."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from firstfault.runfolder.op_trace import NONE, Form, RowKind, Site, Trace

Indices = NDArray[Any]
Mask = NDArray[np.bool_]

# The largest relative error of one rounding.
ROUNDOFF = {"float64": 2.0**-53, "float32": 2.0**-24, "tf32": 2.0**-11, "float16": 2.0**-11, "bfloat16": 2.0**-8}
_MANY = 1 << 15
_FLOAT8 = 2.0**-3
_MARKS = (RowKind.OUTPUT, RowKind.PREDICTION, RowKind.LOSS, RowKind.BACKWARD, RowKind.APPLIED, RowKind.READ)


def roundoff(dtype: str | None) -> float:
    """Return 0 for an exact type."""
    return ROUNDOFF.get(dtype or "", _FLOAT8 if "float" in (dtype or "") else 0.0)


class Graph:
    def __init__(self, trace: Trace) -> None:
        self.trace, self.size = trace, len(trace.rows)
        self.sites = trace.rows["site"].astype(np.int32)
        codes = {kind: code for code, kind in enumerate(RowKind)}
        self._kinds = self.by_site(lambda site: codes[site.kind], np.uint8)
        self.steps = trace.rows["step"].astype(np.int32)
        rows, parents = trace.edges["row"].astype(np.int32), trace.edges["parent"].astype(np.int32)
        self.first_parent = np.full(self.size, -1, np.int32)
        self.first_parent[rows[::-1]] = parents[::-1]
        self.is_mark = self.is_a(*_MARKS) & (trace.rows["summary"] == NONE) & (self.first_parent >= 0)
        holder = np.where(self.is_mark, self.first_parent, np.arange(self.size, dtype=np.int32))
        # NONE becomes -1, and tables that these index end with a spare entry for it.
        self.summaries = trace.rows["summary"][holder].view(np.int32)
        self.forms = trace.rows["form"][holder].view(np.int32)
        self.has_value = self.summaries >= 0

    def is_a(self, *kinds: RowKind) -> Mask:
        return np.array([kind in kinds for kind in RowKind], np.bool_).take(self._kinds)

    def by_site(self, measure: Callable[[Site], Any], dtype: Any) -> NDArray[Any]:
        return np.array([measure(site) for site in self.trace.sites], dtype)[self.sites]

    def by_form(self, measure: Callable[[Form], Any], dtype: Any) -> NDArray[Any]:
        return np.array([*map(measure, self.trace.forms), 0], dtype)[self.forms]

    def field(self, name: str, rows: Any) -> NDArray[Any]:
        """Return one field of these rows' summaries. Each must have a value."""
        column, indices = self.trace.summaries[name], self.summaries[rows]
        if indices.size < _MANY:
            return np.asarray(column[indices])
        values = np.empty((len(indices), *column.shape[1:]), column.dtype)
        for start in range(0, len(indices), _MANY):  # so that the whole file is never in memory
            values[start : start + _MANY] = column[indices[start : start + _MANY]]
            self.trace.release()
        return values

    def site(self, row: int) -> Site:
        return self.trace.sites[int(self.sites[row])]

    def form(self, row: int) -> Form:
        return self.trace.forms[int(self.forms[row])]

    def arguments(self, row: int) -> str:
        index = self.trace.rows["arguments"][row]
        return "" if index == NONE else str(self.trace.arguments[index])

    @cached_property
    def elements(self) -> NDArray[Any]:
        return self.by_form(lambda form: math.prod(form.shape), np.int64)

    @cached_property
    def is_float(self) -> Mask:
        return self.by_form(lambda form: form.dtype.startswith(("float", "bfloat")), np.bool_)

    @cached_property
    def roundoffs(self) -> NDArray[Any]:
        own = self.by_form(lambda form: roundoff(form.dtype), np.float32)
        own[self.is_a(RowKind.RANDOM, RowKind.SETTING)] = 0
        hidden = self.by_site(lambda site: roundoff(site.precision), np.float32)
        return np.where(own >= ROUNDOFF["float32"], np.maximum(own, hidden), own)

    @cached_property
    def edges(self) -> tuple[Indices, Indices]:
        """Return each edge's row and its parent, sorted by row."""
        rows, parents = self.trace.edges["row"].astype(np.int32), self.trace.edges["parent"].astype(np.int32)
        more_rows, more_parents = self._backward_edges(rows, parents)
        added = np.concatenate([rows[:0], *more_rows])
        order = np.argsort(added, kind="stable")
        places = np.searchsorted(rows, added[order], side="right")
        self.trace.release()
        return np.insert(rows, places, added[order]), np.insert(
            parents, places, np.concatenate([rows[:0], *more_parents])[order]
        )

    def _backward_edges(self, users: Indices, used: Indices) -> tuple[list[Indices], list[Indices]]:
        """A value's gradient is made from each operator that used the value, and from the gradient of its result."""
        gradients = np.flatnonzero(self.is_a(RowKind.GRADIENT) & (self.first_parent >= 0)).astype(np.int32)
        if not len(gradients):
            return [], []
        keys = np.sort(self.first_parent[gradients].astype(np.int64) << 32 | gradients)
        computes = self.is_a(RowKind.RESULT, RowKind.CAST, RowKind.JOIN, RowKind.UNSEEN)[users]
        users, used = users[computes], used[computes]
        after = keys[np.searchsorted(keys, used.astype(np.int64) << 32 | users).clip(max=len(keys) - 1)]
        found = (after >> 32 == used) & (after.astype(np.int32) > users)
        users, rows = users[found], after[found].astype(np.int32)
        before = keys[np.searchsorted(keys, users.astype(np.int64) << 32 | rows) - 1]
        # Inside an autograd.Function results have no gradients, so the latest one that flowed stands in.
        flowing = np.append(gradients[self.by_site(lambda site: site.name is None, np.bool_)[gradients]], -1)
        latest = flowing[np.searchsorted(flowing[:-1], rows) - 1]
        upstream = np.where(before >> 32 == users, before.astype(np.int32), latest).astype(np.int32)
        known = (upstream >= 0) & (upstream < rows)
        return [rows, rows[known]], [users, upstream[known]]

    @cached_property
    def starts(self) -> Indices:
        return _starts(self.edges[0], self.size)

    def parents(self, row: int) -> list[int]:
        found: list[int] = self.edges[1][self.starts[row] : self.starts[row + 1]].tolist()
        return found

    @cached_property
    def _reversed(self) -> tuple[Indices, Indices]:
        rows, parents = self.edges
        return _starts(parents, self.size), rows[np.argsort(parents, kind="stable")]

    def children(self, row: int) -> list[int]:
        starts, rows = self._reversed
        found: list[int] = rows[starts[row] : starts[row + 1]].tolist()
        return found

    def most_of_parents(self, values: NDArray[Any]) -> NDArray[Any]:
        """Return, for each row, the largest of its parents' values, or 0."""
        most, has_parents = np.zeros_like(values), self.starts[:-1] < self.starts[1:]
        if has_parents.any():
            most[has_parents] = np.maximum.reduceat(values[self.edges[1]], self.starts[:-1][has_parents])
        return most


def _starts(rows: Indices, size: int) -> Indices:
    return np.concatenate([[0], np.bincount(rows, minlength=size).cumsum()]).astype(np.int32)


def distance(one: Graph, rows: Any, other: Graph, partners: Any) -> tuple[NDArray[Any], NDArray[Any]]:
    """Estimate the norm of each pair's difference, and return it with the larger of the two norms."""
    first, second = one.field("sketch", rows).astype(np.float64), other.field("sketch", partners).astype(np.float64)
    squares = np.maximum(one.field("squares", rows), other.field("squares", partners)).astype(np.float64)
    # The squares of very small values underflow, where their sketch does not.
    sketched = np.maximum(np.einsum("...i,...i", first, first), np.einsum("...i,...i", second, second))
    first -= second
    return np.sqrt(np.einsum("...i,...i", first, first)), np.sqrt(np.where(squares > 1e-30, squares, sketched))

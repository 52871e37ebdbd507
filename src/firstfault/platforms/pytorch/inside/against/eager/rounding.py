"""Decide whether rounding explains the difference between a compiled result and eager's.

Eager runs again with each operator's results moved by about a rounding, at random. A compiled result is wrong only if
it is several times as far from eager's as any of those runs. That allows for depth, cancellation and flipped choices.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from ...base.operators import Operator, Role, names
from ...base.values import FLOATS, tensors_in
from ...compile.inputs import Key, Part, Results
from ...dispatch.call import mapped
from ..allowance import TF32, may_use_tf32

# By type: how far a result is moved, and the relative difference that needs no explaining. Wide types accumulate in
# their own precision, in an order that the compiler chooses; narrow ones accumulate in float32 and round once.
_NOISE = {torch.float64: 2.0**-46, torch.float32: 2.0**-19, torch.float16: 2.0**-10, torch.bfloat16: 2.0**-7}
_FLOOR = {torch.float64: 2.0**-40, torch.float32: 2.0**-15, torch.float16: 2.0**-10, torch.bfloat16: 2.0**-7}
_FLOAT8_FLOOR = 2.0**-4
_WIDER = {torch.float32: torch.float64, torch.float16: torch.float32, torch.bfloat16: torch.float32}
_EXACT = names("zeros zeros_like ones ones_like new_zeros new_ones zero neg abs relu threshold_backward sign")
_SORTS = names("sort topk")
_PAIRS_OF_TRIALS = 5
_MASK = 1e30  # and above, where a value stands for infinity
_NO_DIGIT_IN_COMMON = 0.5

_operator = cache(Operator)


class EagerOverflows(Exception):
    """Eager leaves float16's range, where compiled code computes in float32. It is then no reference."""


@dataclass
class Mismatch:
    key: Key
    actual: Tensor
    expected: Tensor
    distance: float | None  # relative. None where the shape, the type or a non-finite value differs
    allowed: float = 0.0  # likewise
    atol: float = 0.0  # for one value


class _Difference:
    """How far one compiled result is from eager's, and how far the trials have been."""

    def __init__(self, key: Key, actual: Tensor, expected: Tensor) -> None:
        self.key, self.actual, self.expected = key, actual, expected
        self.floor = _FLOOR.get(expected.real.dtype, _FLOAT8_FLOOR if expected.is_floating_point() else 0.0)
        self.inexact = bool(self.floor)
        self._noise = (0.0, 0.0)
        self._error, self._special = self._compare(actual)
        self._special &= ~_real(expected).isnan()  # 0 * inf and the like, which a compiler may fold
        finite = _real(expected)
        self._size = _norms(finite.where(finite.abs() < _MASK, 0)) if self.inexact else (1.0, 1.0)

    def _compare(self, other: Tensor) -> tuple[tuple[float, float], Tensor]:
        """The norms of its difference from eager's, and the elements that differ in being non-finite."""
        if not self.inexact:
            differs = other != self.expected
            return _norms(differs.float()), torch.zeros_like(differs)
        values, expected = _real(other), _real(self.expected)
        ordinary = (values.abs() < _MASK) & (expected.abs() < _MASK)
        alike = ordinary | values.isclose(expected, rtol=0.1, equal_nan=True)
        return _norms((values - expected).where(ordinary, 0)), ~alike

    def add_trial(self, result: Tensor | None, floor: float) -> None:
        if result is not None and result.shape == self.expected.shape:
            (rms, peak), special = self._compare(result)
            self._noise = (max(self._noise[0], rms), max(self._noise[1], peak))
            self._special &= ~special
            self.floor = max(self.floor, floor) if self.inexact else 0.0

    @property
    def distance(self) -> float:
        return self._error[0] / self._size[0] if self._size[0] else math.inf

    def _limits(self) -> tuple[float, float]:
        chance = 2 + 8 / math.sqrt(self.expected.numel())  # a few values can all be unlucky
        denormal = torch.finfo(torch.float32).tiny if self.inexact else 0.0
        rms = chance * self._noise[0] + self.floor * self._size[0] + denormal
        return rms, 8 * self._noise[1] + 4 * self.floor * self._size[1] + denormal

    def explained(self) -> bool:
        rms, peak = self._limits()
        return self._error[0] <= rms and self._error[1] <= peak and not self._special.any()

    def mismatch(self) -> Mismatch:
        rms, peak = self._limits()
        distance = None if self._special.any() or math.isinf(self.distance) else self.distance
        atol = (peak if self._error[1] > peak else rms) if self.inexact else 0.0
        return Mismatch(self.key, self.actual, self.expected, distance, rms / (self._size[0] or 1), atol)


def find_mismatch(
    actual: Results, expected: Results, run_eagerly: Callable[[], Results], casts: bool = False
) -> Mismatch | None:
    """Return the first compiled result that rounding does not explain. With `casts`, theirs may explain anything."""
    differences, reshaped = [], []
    for key in (key for key in expected if key in actual):
        got, wanted = actual[key].detach().to_dense(), expected[key].to_dense()
        if (got.shape, got.dtype, got.device) != (wanted.shape, wanted.dtype, wanted.device):
            reshaped.append(Mismatch(key, got, wanted, None))
        elif not torch.equal(got, wanted) and not (difference := _Difference(key, got, wanted)).explained():
            differences.append(difference)
    # A compiler may skip the rounding of a cast. That is no excuse where the whole result is that rounding's error.
    casts |= not any(d.key[0] is not Part.GRADIENT and d.distance > _NO_DIGIT_IN_COMMON for d in differences)
    for trial in _trials(casts):
        if not (differences or reshaped):
            return None
        with trial:
            results = run_eagerly()
        for difference in differences:
            difference.add_trial(results.get(difference.key), trial.floor)
        differences = [difference for difference in differences if not difference.explained()]
        reshaped = [other for other in reshaped if results[other.key].shape == other.expected.shape]
    return next(iter([*reshaped, *(difference.mismatch() for difference in differences)]), None)


def _trials(casts: bool) -> Iterator["_Trial"]:
    for seed in range(_PAIRS_OF_TRIALS):
        yield _Nudged(seed, 1, casts)
        if seed == 0:
            yield _Widened()
        yield _Nudged(seed, -1, casts)  # of a pair, one crosses any threshold that is near


class _Trial(TorchDispatchMode):
    """Runs each operator in another way that is as right as eager's."""

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.floor = 0.0  # that of the narrowest type met

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self.call(_operator(func), args, kwargs or {})

    def call(self, operator: Operator, args: Any, kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError


class _Nudged(_Trial):
    def __init__(self, seed: int, sign: int, casts: bool) -> None:
        super().__init__()
        self._seed, self._sign, self._casts = seed, sign, casts
        self._generator = cache(lambda device: torch.Generator(device).manual_seed(seed))

    def call(self, operator: Operator, args: Any, kwargs: dict[str, Any]) -> Any:
        if operator.base in _SORTS and self._sign < 0 and not kwargs.get("stable") and not operator.written:
            return _with_ties_reversed(operator, args, kwargs)
        result = operator.function(*args, **kwargs)
        outputs = _outputs(operator, args, kwargs, result)
        if operator.role is Role.ALLOCATES:
            for output in outputs:
                output.fill_(math.nan if output.dtype in FLOATS else self._sign > 0)
        elif _rounds(operator) or (operator.transfers and self._casts):
            for output in outputs:
                self._nudge(output, operator, args)
        return result

    def _nudge(self, output: Tensor, operator: Operator, args: Any) -> None:
        if output.is_complex():
            output = torch.view_as_real(output.conj() if output.is_conj() else output)
        if output.dtype not in FLOATS:
            self.floor = max(self.floor, _FLOAT8_FLOOR * output.is_floating_point())
            return
        if 0 in output.stride() or (operator.transfers and all(t.dtype is output.dtype for t in tensors_in(args))):
            return
        size, floor = _NOISE[output.dtype], _FLOOR[output.dtype]
        if output.dtype is torch.float32 and not output.is_cpu and may_use_tf32(operator):
            size = floor = TF32
        elif output.element_size() >= 4 and self._seed >= _PAIRS_OF_TRIALS - 2:
            size *= 4  # for very long sums
        self.floor = max(self.floor, floor)
        shares = torch.empty(output.shape, dtype=output.dtype, device=output.device)
        shares.uniform_(-1, 1, generator=self._generator(output.device))
        moved = output.addcmul(output, shares, value=self._sign * size)
        output.copy_(moved.where(moved.isfinite(), output))


class _Widened(_Trial):
    """Computes each operator in a wider type, since some of eager's kernels add up in float16 or bfloat16."""

    def call(self, operator: Operator, args: Any, kwargs: dict[str, Any]) -> Any:
        wide: list[Tensor] = []
        accumulates = operator.base in ("index_put", "_index_put_impl")
        if operator.builtin and (_rounds(operator) or accumulates):
            wide_args, wide_kwargs = mapped((args, kwargs), _widened_copy)
            try:
                wide = _outputs(operator, wide_args, wide_kwargs, operator.function(*wide_args, **wide_kwargs))
            except Exception:  # each kernel refuses a type in its own way
                wide = []
        result = operator.function(*args, **kwargs)
        for output, better in zip(_outputs(operator, args, kwargs, result), wide, strict=False):
            if output.dtype in _WIDER and output.shape == better.shape and 0 not in output.stride():
                if output.dtype is torch.float16 and (output.isinf() & (better.abs() < _MASK)).any():
                    raise EagerOverflows
                output.copy_(better)
        return result


def _rounds(operator: Operator) -> bool:
    return operator.role is Role.COMPUTES and not operator.moves and operator.base not in _EXACT


def _outputs(operator: Operator, args: Any, kwargs: dict[str, Any], result: Any) -> list[Tensor]:
    """The strided tensors that it wrote: those that it changed in place, or else its new results."""
    given = dict(zip(operator.argument_names, args, strict=False)) | kwargs
    written = [given.get(operator.argument_names[at]) for at in operator.written]
    outputs = [tensor for tensor in tensors_in(written or [result]) if tensor.layout is torch.strided]
    return outputs[:1] if operator.one_result else outputs


def _widened_copy(item: Any) -> Any:
    return item.to(_WIDER.get(item.dtype, item.dtype), copy=True) if isinstance(item, Tensor) else item


def _with_ties_reversed(operator: Operator, args: Any, kwargs: dict[str, Any]) -> tuple[Tensor, Tensor]:
    """An unstable sort may put equal values in any order."""
    dim = (dict(zip(operator.argument_names, args, strict=False)) | kwargs).get("dim", -1)
    values, indices = operator.function(args[0].flip(dim), *args[1:], **kwargs)
    return values, (args[0].size(dim) - 1 - indices) if args[0].dim() else indices


def _real(tensor: Tensor) -> Tensor:
    if tensor.is_complex():
        return torch.view_as_real(tensor.resolve_conj())
    return tensor if tensor.dtype is torch.float64 else tensor.float()


def _norms(values: Tensor) -> tuple[float, float]:
    """The root mean square, and the largest magnitude."""
    peak = float(values.abs().max())
    return (float((values / peak).square().mean().sqrt()) * peak if peak else 0.0), peak

"""Bound the rounding error that a result may have against the reference.

A first allowance follows from the types. What it leaves is put to two dearer tests, and only what fails both is
wrong: whether rounding the inputs moves the reference that far, and whether the CPU is as far off in the same type.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..base.operators import Operator, names
from ..base.values import floats, peak
from ..dispatch.capsule import KeptCall
from . import reference

# By the largest epsilon: the relative and the absolute allowance, in epsilons. Wide types accumulate in their own
# precision; narrow ones accumulate in float32 and round once.
_EPSILONS = ((2.0**-52, 4096, 4096), (2.0**-23, 256, 256), (2.0**-10, 4, 8), (2.0**-7, 2, 4), (math.inf, 1, 1))
TF32 = 2.0**-10
_PRODUCTS = ("mm", "mv", "matmul", "linear", "einsum", "dot", "attention", "transformer", "cdist", "_dist", "linalg")
# cuDNN has TF32 on by default, and Winograd's and Fourier's methods besides. Fused layers approximate GELU.
_APPROXIMATE = ("conv", "rnn", "lstm", "gru", "_transformer_encoder_layer", "_addmm_activation")
# On a GPU these add up in their own type, however narrow, and in any order.
_ATOMIC = names("""
    index_add index_put _index_put_impl index_reduce scatter_add scatter_reduce cumsum cumprod logcumsumexp
    embedding_dense_backward _embedding_bag_dense_backward _embedding_bag_backward""")
_ATOMIC_BACKWARD = ("upsample", "pool", "pad", "grid_sampler", "unfold")
_ATOMIC_SLACK = 8
_ADD_ONE = names("""
    gelu silu mish elu celu selu softplus log_sigmoid log_sigmoid_forward sigmoid tanh hardswish hardsigmoid logit
    logaddexp logaddexp2 erfc special_ndtr special_log_ndtr lgamma digamma sinc binary_cross_entropy""")
_FEWEST_NUDGES, _MOST_NUDGES = 3, 20
_MOST_ROUNDINGS = 128
_CPU_ERRORS = 4  # times the CPU's own


@dataclass
class Mismatch:
    expected: Tensor  # in the result's type. Where a dearer test excused a value, it is the device's
    count: int
    rtol: float
    atol: float


@dataclass
class Trial:
    """One output of one call."""

    kept: KeptCall
    position: int
    actual: Tensor
    exact: Tensor
    widen: Callable[[Any], Any]
    device: str  # its type

    def mismatch(self) -> Mismatch | None:
        expected = self.exact.to(self.actual.dtype)
        if torch.equal(expected, self.actual):
            return None
        inexact = self.actual.is_floating_point() or self.actual.is_complex()
        rtol, atol = self._limits() if inexact else (0.0, 0.0)
        beyond = ~_wide(self.actual).isclose(_wide(expected), rtol, atol, True) if inexact else expected != self.actual
        wrong = beyond
        for excuse in (self._undefined, self._ill_conditioned, self._same_on_cpu) if inexact else (self._undefined,):
            if wrong.any():
                wrong = wrong & ~excuse(rtol, atol)
        if not wrong.any():
            return None
        return Mismatch(torch.where(beyond & ~wrong, self.actual, expected), int(wrong.sum()), rtol, atol)

    def _inputs(self) -> list[Tensor]:
        return [values for tensor in self.kept.view().inputs() if (values := floats(tensor)) is not None]

    def _types(self) -> list[torch.finfo]:
        tensors = [self.actual, *(tensor for tensor in self.kept.view().inputs() if tensor.dim())]
        return [torch.finfo(tensor.dtype) for tensor in tensors if tensor.is_floating_point() or tensor.is_complex()]

    def _epsilon(self) -> float:
        operator, epsilon = self.kept.operator, max(kind.eps for kind in self._types())
        if self.device == "cpu" or epsilon < torch.finfo(torch.float32).eps:
            return float(epsilon)
        return float(max(epsilon, TF32) if may_use_tf32(operator) else epsilon)

    def _limits(self) -> tuple[float, float]:
        operator, epsilon = self.kept.operator, self._epsilon()
        relative, absolute = next(row[1:] for row in _EPSILONS if epsilon <= row[0])
        # Devices flush denormals, and a narrow type's own are coarse.
        floor = max(kind.tiny * min(1, kind.eps * 64) if kind.bits == 16 else kind.tiny for kind in self._types())
        floor = max(floor, 0 if epsilon < 2.0**-23 else torch.finfo(torch.float32).tiny)
        if operator.elementwise or operator.moves:
            return relative * epsilon, floor
        base = operator.base
        if epsilon >= TF32 and (base in _ATOMIC or ("backward" in base and any(w in base for w in _ATOMIC_BACKWARD))):
            relative, absolute = relative * _ATOMIC_SLACK, absolute * _ATOMIC_SLACK
        return relative * epsilon, max(floor, absolute * epsilon * _typical(self.exact))

    def _undefined(self, *_: float) -> Tensor:
        """Kernels rightly differ on what becomes of a NaN, an infinity, or a number that its new type cannot hold."""
        peaks = [peak(values) for values in self._inputs()]
        if not (self.actual.is_floating_point() or self.actual.is_complex()):
            casts = self.kept.operator.transfers and bool(peaks) and self.actual.dtype is not torch.bool
            return torch.tensor(casts or not math.isfinite(sum(peaks)))
        if any(map(math.isnan, peaks)):
            return torch.tensor(True)
        actual, exact = _wide(self.actual), self.exact
        largest = torch.finfo(self.actual.dtype).max
        nearly_overflows = (
            exact.abs() > largest * 0.98 if self.kept.operator.elementwise else _peak(exact) > largest / 8
        )
        unbounded = ~actual.isfinite() & (nearly_overflows | any(map(math.isinf, peaks)))
        return unbounded | ~exact.isfinite() if self.kept.operator.builtin or math.inf in peaks else unbounded

    def _ill_conditioned(self, rtol: float, atol: float) -> Tensor:
        """Differences that cancel, steep functions and steps magnify a rounding that the device is entitled to."""
        epsilon, operator = self._epsilon(), self.kept.operator
        error = (_wide(self.actual) - self.exact).abs()
        # Kernels work out 1 + x and the like, whose rounding no input shows.
        allowed = rtol * self.exact.abs() + atol + 4 * epsilon * self._unit()
        margin = min(rtol / epsilon, _MOST_ROUNDINGS)
        moved = torch.zeros(self.exact.shape, dtype=torch.float64)
        if operator.elementwise:
            for operand in range(len(self._inputs())):
                moved += self._moved_by(partial(_OneOperand, operand))
            return error <= allowed + margin * moved
        for seed in range(_MOST_NUDGES):
            moved = torch.maximum(moved, self._moved_by(partial(_AllAtRandom, seed)))
            explained = error <= allowed + margin * moved.clamp_min(_typical(moved))
            unexplained = int((error > allowed).logical_and_(~explained).sum())
            # Chance can hide a cancellation from a few nudges, but only in a few elements.
            if not unexplained or (seed >= _FEWEST_NUDGES and unexplained * 4 > int((error > allowed).sum()) > 100):
                break
        return explained

    def _moved_by(self, signs: Callable[[], Callable[[Tensor], Tensor | int]]) -> Tensor:
        """How far the reference moves when its inputs move by one rounding, that way or the opposite."""
        least = 4 if self.kept.operator.base.startswith("grid_sampler") else 0  # it adds 1 to its coordinates

        def nudge(item: Any, sign: Callable[[Tensor], Tensor | int], size: float) -> Any:
            item = self.widen(item)
            if not isinstance(item, Tensor) or not (item.is_floating_point() or item.is_complex()):
                return item
            return item + item.nan_to_num(0, 0, 0).abs().clamp_min(least) * size * sign(item)

        moved = torch.zeros(self.exact.shape, dtype=torch.float64)
        for size in (self._epsilon() / 2, -self._epsilon() / 2):
            outputs = reference.computed(self.kept, partial(nudge, sign=signs(), size=size))
            if outputs is not None and outputs[self.position].shape == self.exact.shape:
                change = (outputs[self.position] - self.exact).abs().nan_to_num(math.inf, math.inf)
                moved = torch.maximum(moved, change.masked_fill(~self.exact.isfinite(), 0))
        return moved

    def _unit(self) -> Tensor | float:
        """The size of the operands of an activation function, or of its derivative, at each element."""
        if self.kept.operator.base.removesuffix("_backward") not in _ADD_ONE:
            return 0.0
        sizes = [tensor.abs().double().clamp_min(1) for tensor in self._inputs() if tensor.shape == self.exact.shape]
        return math.prod(sizes) * min(1, torch.finfo(torch.float32).eps / self._epsilon())

    def _same_on_cpu(self, rtol: float, atol: float) -> Tensor:
        """A step inside the operator may leave the type's range or precision, on any device."""
        actual = _wide(self.actual)
        if self.device == "cpu":  # where the test would excuse anything
            return ~actual.isfinite() & self.kept.operator.builtin
        outputs = reference.computed(self.kept)
        if outputs is None or len(outputs) <= self.position or outputs[self.position].shape != actual.shape:
            return torch.tensor(False)
        narrow = _wide(outputs[self.position].to(self.actual.dtype))
        error = (narrow - self.exact).abs().nan_to_num(0, 0, 0)
        allowed = _CPU_ERRORS * (error if self.kept.operator.elementwise else error.max())
        alike = actual.isclose(narrow, rtol, atol) | ~(actual.isfinite() | narrow.isfinite())
        return alike | ((actual - self.exact).abs() <= allowed)


class _OneOperand:
    def __init__(self, chosen: int) -> None:
        self._before = chosen + 1

    def __call__(self, _: Tensor) -> int:
        self._before -= 1
        return int(self._before == 0)


class _AllAtRandom:
    def __init__(self, seed: int) -> None:
        self._generator = torch.Generator().manual_seed(seed)

    def __call__(self, values: Tensor) -> Tensor:
        return torch.randint(2, values.shape, generator=self._generator, dtype=torch.int8) * 2 - 1


def may_use_tf32(operator: Operator) -> bool:
    """Whether, on a GPU, its float32 form may be no more exact than TF32."""
    product = any(word in operator.base for word in _PRODUCTS) or not operator.builtin
    return any(word in operator.base for word in _APPROXIMATE) or (product and _allows_tf32())


def _allows_tf32() -> bool:
    matmul: Any = torch.backends.cuda.matmul
    try:
        return bool(matmul.allow_tf32)
    except RuntimeError:  # it was set through the newer interface
        return bool(matmul.fp32_precision == "tf32")


def _wide(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.element_size() < 4 else tensor


def _peak(values: Tensor) -> Tensor:
    return values.abs().nan_to_num(0, 0, 0).max()


def _typical(values: Tensor) -> float:
    """The root mean square, leaving out masks."""
    sizes = values.abs().double().nan_to_num_(0, 0, 0)
    sizes = sizes.masked_fill_(sizes > 1e30, 0)
    return float(torch.linalg.vector_norm(sizes)) / math.sqrt(sizes.numel())

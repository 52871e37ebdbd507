"""What it means when a non-finite value goes into an operator and does not come out."""

import dataclasses
from enum import Enum, auto

import torch
from torch import Tensor

from ..base import operators
from ..base.record import How, Kind
from .propagation import Passage
from .storages import Inflow
from .traces import Trace

_NEGLIGIBLE = 0.01


class Fate(Enum):
    HARMLESS = auto()  # softmax(-inf), tanh(inf), a row that nobody picked
    TESTED = auto()
    REPAIRED = auto()
    CLAMPED = auto()
    HIDDEN = auto()  # the result is finite, and wrong


def fate(passage: Passage, inflow: Inflow, output: Tensor) -> Fate:
    operator, trace = passage.call.operator, inflow.trace
    origin = trace.source.origin
    overflowed = origin.how is How.OVERFLOW
    if trace.source.deliberate:
        return Fate.HARMLESS
    if operator.base in operators.TESTS:
        return Fate.TESTED
    if operator.base in operators.COMPARISONS:
        return Fate.HIDDEN if trace.kind is Kind.NAN and trace.mixed else Fate.TESTED
    if operator.base in operators.DECISIONS and not output.is_floating_point():
        # Missing labels may be cast or sorted, and a mask's -inf rightly loses to every number.
        computed = trace.mixed or (origin.how is How.UNDEFINED and not origin.empty_ratio)
        wins = trace.kind is (Kind.MINUS if "min" in operator.base else Kind.PLUS)
        wrong = computed if trace.kind is Kind.NAN else overflowed and wins
        return Fate.HIDDEN if wrong else Fate.HARMLESS
    if overflowed and operator.base in operators.DIVISIONS:
        return Fate.HARMLESS if _saturates(passage, inflow) else Fate.HIDDEN
    if overflowed and operator.base in operators.CLAMPS:
        return Fate.CLAMPED
    return (
        Fate.REPAIRED if operator.base in operators.NAN_AWARE or (origin.tested and operator.moves) else Fate.HARMLESS
    )


def _saturates(passage: Passage, inflow: Inflow) -> bool:
    """Whether 0 is as good as the true quotient, as in 1 / (1 + exp(-x))."""
    trace = inflow.trace
    if not (trace.squashed or trace.source.origin.site.operator.removeprefix("aten.") in operators.EXPONENTIALS):
        return False
    numerator = passage.call.before(passage.call.inputs()[0])
    if numerator is None or numerator is inflow.values or not numerator.is_floating_point():
        return True
    return float(numerator.nan_to_num(0, 0, 0).abs().max()) < _NEGLIGIBLE * torch.finfo(inflow.tensor.dtype).max


def hidden(passage: Passage, trace: Trace) -> Trace:
    return dataclasses.replace(trace.through(passage.site, Kind.FINITE, mixes=True), absorbed_by=passage.site)

"""Cut a call that is too large for the host down to its last rows, which is where 32-bit offsets go wrong."""

from typing import Any

from torch import Tensor

from ..base.operators import names
from ..base.values import tensors_in
from ..dispatch.call import Call
from .reference import NoReference, arguments

MOST_ELEMENTS = 1 << 27  # in one tensor: the comparison holds several copies in float64
TOO_LARGE = f"a tensor has more than {MOST_ELEMENTS:,} elements"

_SHARE_KEPT = 1 / 8  # of that
_BY_ROWS = names("_softmax _log_softmax _softmax_backward_data _log_softmax_backward_data")
_LEFT_FACTOR = {"mm": 0, "addmm": 1}


def first_row(call: Call) -> int:
    """Of those to compare: 0 for a call that fits. Raises NoReference if its rows depend on each other."""
    tensors = list(tensors_in((call.args, call.kwargs)))
    largest, base = max(map(Tensor.numel, tensors)), call.operator.base
    if base in _LEFT_FACTOR:
        left, right = call.args[_LEFT_FACTOR[base] :][:2]
        largest = max(largest, len(left) * right.size(1))
    if largest <= MOST_ELEMENTS:
        return 0
    leader = _leader(call)
    if leader is None or any(tensor.numel() > MOST_ELEMENTS for tensor in tensors if not _is_cut(tensor, call)):
        raise NoReference(TOO_LARGE)
    rows = int(len(leader) * MOST_ELEMENTS * _SHARE_KEPT / largest)
    if not rows:
        raise NoReference(TOO_LARGE)
    return len(leader) - rows


def from_row(call: Call, row: int) -> Call:
    if not row:
        return call

    def cut(item: Any) -> Any:
        return item[row:] if isinstance(item, Tensor) and _is_cut(item, call) else item

    args = [[*map(cut, item)] if isinstance(item, list) else cut(item) for item in call.args]
    trimmed = Call(call.operator, tuple(args), {name: cut(item) for name, item in call.kwargs.items()}, call.place)
    trimmed.outputs = [output[row:] for output in call.outputs]
    return trimmed


def _leader(call: Call) -> Tensor | None:
    """The operand whose rows are the result's."""
    operator = call.operator
    if operator.base in _LEFT_FACTOR:
        left, right = call.args[_LEFT_FACTOR[operator.base] :][:2]
        return None if left is right else left
    leader = max(tensors_in((call.args, call.kwargs)), key=lambda tensor: (tensor.dim(), tensor.shape[:1]))
    by_rows = operator.base in _BY_ROWS and arguments(call)["dim"] % leader.dim() != 0
    return leader if by_rows or (operator.elementwise and operator.builtin) else None


def _is_cut(tensor: Tensor, call: Call) -> bool:
    leader, at = _leader(call), _LEFT_FACTOR.get(call.operator.base)
    if leader is None or (at is not None and tensor is call.args[at + 1]):
        return False
    return tensor.dim() == leader.dim() and len(tensor) == len(leader)

"""Classify PyTorch's public functions and tensor methods by what they do with values."""

from enum import Enum, auto
from typing import Any

from ..base.operators import names


class Use(Enum):
    COMPUTES = auto()
    NONE = auto()  # it only asks about a shape, a type or the like
    RESHAPES = auto()  # its result has the same values in the same order, unless it changes their type
    ALLOCATES = auto()
    READS = auto()  # values, for Python
    EXPOSES = auto()  # memory, to code that is not observed: a Triton kernel, a collective
    GRADIENT = auto()  # the `grad` attribute
    BACKWARD = auto()


_USES = {
    Use.NONE: names("""
        size dim ndimension numel nelement stride element_size storage_offset get_device __len__ __hash__ __dir__
        __setstate__ register_hook register_post_accumulate_grad_hook retain_grad record_stream requires_grad_ detach_
        share_memory_ has_names device result_type __delete__ _set_grad_enabled _has_compatible_shallow_copy_type
        _parse_to _record_function_enter_new _record_function_exit _is_view"""),
    Use.RESHAPES: names("""
        view view_as reshape reshape_as flatten unflatten ravel squeeze unsqueeze contiguous clone detach data to cpu
        cuda xpu npu pin_memory type type_as float double half bfloat16 long int bool as_subclass __deepcopy__"""),
    Use.ALLOCATES: names("empty empty_like empty_strided empty_permuted new_empty new_empty_strided new resize_ set_"),
    Use.READS: names("item tolist numpy __array__ __repr__ __format__ __bool__ __int__ __float__ __index__"),
    Use.EXPOSES: names("data_ptr __cuda_array_interface__ __dlpack__"),
    Use.BACKWARD: names("backward"),
}
_USE_OF = {name: use for use, listed in _USES.items() for name in listed}
_ATTRIBUTES_WITH_VALUES = names("T mT H mH real imag data __cuda_array_interface__")
_IN_PLACE = names("__setitem__ __iadd__ __isub__ __imul__ __idiv__ __itruediv__ __ipow__ __iand__ __ior__ __ixor__")
_OVERWRITES = names("""
    copy fill zero normal uniform bernoulli random exponential constant kaiming_uniform kaiming_normal trunc_normal""")
_RANDOM = names("""
    rand randn randint randperm rand_like randn_like randint_like normal uniform bernoulli random exponential poisson
    multinomial kaiming_uniform kaiming_normal dropout dropout1d dropout2d dropout3d alpha_dropout gumbel_softmax rrelu
    scaled_dot_product_attention multi_head_attention_forward""")


class Function:
    """A function of PyTorch's, or a region that is observed as one operator."""

    def __init__(self, name: str, use: Use = Use.COMPUTES, *, opaque: bool = False, writes: bool = False) -> None:
        self.use, self.opaque = use, opaque
        self.writes = writes or name in _IN_PLACE or (name.endswith("_") and not name.endswith("__"))
        self.name = name.strip("_") if name.endswith("__") else name
        base = name.removeprefix("_foreach_").removesuffix("_")
        self.on_lists = "_foreach_" in name
        self.random = base in _RANDOM
        self.ignores_first = (self.writes and base in _OVERWRITES) or base.endswith("_like") or base.startswith("new_")
        self.updates_statistics = base in ("batch_norm", "instance_norm")


def classify(function: Any) -> Function:
    name = str(getattr(function, "__name__", type(function).__name__))
    if name in ("__get__", "__set__"):
        descriptor = function.__self__
        attribute = getattr(descriptor, "__name__", None) or descriptor.fget.__name__
        if name == "__set__":
            return Function(f".{attribute} =", Use.EXPOSES if attribute == "data" else Use.NONE)
        if attribute not in _ATTRIBUTES_WITH_VALUES:
            return Function(attribute, Use.GRADIENT if attribute == "grad" else Use.NONE)
        name = attribute
    if str(getattr(function, "__module__", "")).startswith("torch.distributed.distributed_c10d"):
        return Function(name, Use.EXPOSES)  # it may still be running, on another stream
    if name.startswith("is_") or "storage" in name or name == "__reduce_ex__":
        return Function(name, Use.NONE)
    name = name.partition(".")[0] if hasattr(function, "_schema") else name
    return Function(name, _USE_OF.get(name, Use.COMPUTES))

"""Says what is known of an exception that no signature explains: the package that raised it, and what it speaks of."""

import re

from firstfault.model.cause import Cause, Certainty
from firstfault.model.event import Event
from firstfault.model.fault import Note
from firstfault.model.tag import Tag
from firstfault.platforms.host.tracebacks import Traceback

_PACKAGE = re.compile(r"(?:site|dist)-packages[/\\]+(\w+)(?:[/\\]+(cuda|xpu|npu|mps)[/\\])?")
# The errors of these bindings are the driver's or the device's.
_DEVICE_ERROR = re.compile(
    r"\b(?:cupy_backends\.|cupy\.cuda\.|pycuda\._driver\.|pyopencl\.(?:_cl\.)?(?:Runtime|Logic)|numba\.cuda\.cudadrv\."
    r"|cuda\.(?:core|bindings)\.|torch\.AcceleratorError|pynvml\.)"
)
_DEVICE_PACKAGES = re.compile(
    r"cupy\w*|pycuda|pyopencl|triton|tensorrt\w*|flash_?(?:attn|infer)\w*|xformers|bitsandbytes|torch_npu|cu(?:df|ml)|"
    r"rmm|warp|transformer_engine|apex|\w+\.(?:cuda|xpu|npu|mps)"
)
_DEVICE_WORDS = re.compile(r"(?i)(?<![\w/.-])(?:cuda|gpus?|npus?|xpu|hip|rocm|opencl|kernels?|devices?|nccl|cudnn)\b")
NEAR_THE_DEVICE = "near-the-device"


def add_raiser(event: Event, traceback: Traceback | None) -> None:
    fault = event.fault
    innermost = traceback.frames[0].file if traceback and traceback.frames else None
    found = _PACKAGE.search(innermost or "")
    package = ".".join(filter(None, found.groups())) if found else ""
    if package:
        event.evidence.append(Note(f"inside {package}, at {traceback and traceback.frames[0]}", "raised"))
    if _DEVICE_ERROR.match(fault.summary):
        fault.cause, fault.certainty = Cause.UNKNOWN_DEVICE_ERROR, Certainty.INFERRED
        event.tags |= {Tag.VAGUE}
    if Tag.VAGUE in event.tags or _DEVICE_PACKAGES.fullmatch(package) or _DEVICE_WORDS.search(fault.summary):
        event.rule_kinds |= {NEAR_THE_DEVICE}

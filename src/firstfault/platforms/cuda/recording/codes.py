"""The driver's results that say something about a fault."""

from typing import NamedTuple

from firstfault.model.cause import Cause


class Code(NamedTuple):
    name: str
    cause: Cause
    meaning: str


OUT_OF_MEMORY, DEINITIALIZED, NO_BINARY, COOPERATIVE_TOO_LARGE = 2, 4, 209, 720

# These end the context: every later call fails in the same way, whichever kernel was at fault.
STICKY = {
    214: Code("ECC_UNCORRECTABLE", Cause.MEMORY_HARDWARE, "met an uncorrectable ECC error"),
    220: Code("NVLINK_UNCORRECTABLE", Cause.INTERCONNECT, "met an uncorrectable NVLink error"),
    226: Code("CONTAINED", Cause.UNKNOWN_DEVICE_ERROR, "met an error that the GPU contained"),
    700: Code("ILLEGAL_ADDRESS", Cause.ILLEGAL_ADDRESS, "accessed an illegal address"),
    702: Code("LAUNCH_TIMEOUT", Cause.KERNEL_TIMEOUT, "was ended by the display's watchdog"),
    710: Code("ASSERT", Cause.DEVICE_ASSERT, "failed an assertion"),
    714: Code("HARDWARE_STACK_ERROR", Cause.ILLEGAL_ADDRESS, "overflowed or corrupted its stack"),
    715: Code("ILLEGAL_INSTRUCTION", Cause.ILLEGAL_INSTRUCTION, "ran an illegal instruction"),
    716: Code("MISALIGNED_ADDRESS", Cause.MISALIGNED_ADDRESS, "accessed a misaligned address"),
    717: Code("INVALID_ADDRESS_SPACE", Cause.ILLEGAL_ADDRESS, "used an address of the wrong memory space"),
    718: Code("INVALID_PC", Cause.ILLEGAL_INSTRUCTION, "jumped to an invalid address"),
    719: Code("LAUNCH_FAILED", Cause.UNKNOWN_DEVICE_ERROR, "failed, for a reason that the driver doesn't give"),
    721: Code("TENSOR_MEMORY_LEAK", Cause.UNKNOWN_DEVICE_ERROR, "ended without freeing its tensor memory"),
}

_OTHERS = {
    1: Code("INVALID_VALUE", Cause.INVALID_API_USE, "an argument is invalid"),
    2: Code("OUT_OF_MEMORY", Cause.DEVICE_OUT_OF_MEMORY, "the device is out of memory"),
    3: Code("NOT_INITIALIZED", Cause.INVALID_API_USE, "the driver is not initialised, as in a child of fork"),
    34: Code("STUB_LIBRARY", Cause.DRIVER_MISMATCH, "the toolkit's stub was loaded in place of the driver"),
    36: Code("CALL_REQUIRES_NEWER_DRIVER", Cause.DRIVER_MISMATCH, "it needs a newer driver"),
    46: Code("DEVICE_UNAVAILABLE", Cause.NO_DEVICE, "the device is busy or prohibited"),
    100: Code("NO_DEVICE", Cause.NO_DEVICE, "no CUDA device is visible"),
    101: Code("INVALID_DEVICE", Cause.NO_DEVICE, "there is no device of that number"),
    200: Code("INVALID_IMAGE", Cause.BUILD_FAILURE, "the module's image is invalid"),
    201: Code("INVALID_CONTEXT", Cause.INVALID_API_USE, "this thread has no valid context"),
    209: Code("NO_BINARY_FOR_GPU", Cause.ARCH_MISMATCH, "it has no code for this GPU"),
    218: Code("INVALID_PTX", Cause.BUILD_FAILURE, "its PTX did not compile"),
    222: Code("UNSUPPORTED_PTX_VERSION", Cause.DRIVER_MISMATCH, "its PTX is from a toolkit newer than the driver"),
    400: Code("INVALID_HANDLE", Cause.INVALID_API_USE, "a handle is stale or belongs to another device"),
    701: Code("LAUNCH_OUT_OF_RESOURCES", Cause.LAUNCH_RESOURCES, "it needs more resources than a block can have"),
    709: Code("CONTEXT_IS_DESTROYED", Cause.INVALID_API_USE, "its context was destroyed"),
    720: Code("COOPERATIVE_LAUNCH_TOO_LARGE", Cause.LAUNCH_CONFIG, "its blocks can't all be resident at once"),
    802: Code("SYSTEM_NOT_READY", Cause.NO_DEVICE, "the system is not ready, as when Fabric Manager is not running"),
    803: Code("SYSTEM_DRIVER_MISMATCH", Cause.DRIVER_MISMATCH, "the driver's library and kernel module differ"),
    804: Code("COMPAT_NOT_SUPPORTED_ON_DEVICE", Cause.DRIVER_MISMATCH, "this GPU has no forward compatibility"),
    900: Code("STREAM_CAPTURE_UNSUPPORTED", Cause.INVALID_API_USE, "it is not allowed while a graph is captured"),
    901: Code("STREAM_CAPTURE_INVALIDATED", Cause.INVALID_API_USE, "an earlier error broke the graph's capture"),
    906: Code("STREAM_CAPTURE_IMPLICIT", Cause.INVALID_API_USE, "it uses the default stream during a capture"),
    912: Code("INVALID_CLUSTER_SIZE", Cause.LAUNCH_CONFIG, "its cluster size is too large or doesn't divide the grid"),
}

KNOWN = STICKY | _OTHERS


def code_of(result: int) -> Code:
    return KNOWN.get(result) or Code("", Cause.UNKNOWN_DEVICE_ERROR, f"the driver answered {result}")


def spelled(result: int) -> str:
    """For a fault's `code`."""
    return f"CUDA_ERROR_{KNOWN[result].name}" if result in KNOWN else str(result)

"""OpenCL's error codes. Their names are in signatures/error_codes.toml."""

from pathlib import Path

from firstfault.logs.signature import error_code

DEVICE_NOT_FOUND, DEVICE_NOT_AVAILABLE = -1, -2
NO_MEMORY_FOR_BUFFER, OUT_OF_RESOURCES, OUT_OF_HOST_MEMORY = -4, -5, -6
INVALID_VALUE, INVALID_BINARY, NOT_BUILT, INVALID_KERNEL_NAME, INVALID_KERNEL = -30, -42, -45, -46, -48
INVALID_KERNEL_ARGS, INVALID_BUFFER_SIZE = -52, -61
SIZE_ERRORS = (-53, -54, -55, -56, -63)
NO_PLATFORM, NVIDIA_ILLEGAL_ACCESS = -1001, -9999


def spelled(result: int) -> str:
    row = error_code(Path(__file__).parents[1], result)
    return row.name if row.name and result != NVIDIA_ILLEGAL_ACCESS else f"error {result}"

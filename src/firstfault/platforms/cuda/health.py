"""Read ECC counters, row remapping and temperatures through NVML. No setting is changed."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import pynvml as nvml

from firstfault.model.machine import Device, Health


def read() -> list[Device]:
    """Every GPU of the machine, whatever CUDA_VISIBLE_DEVICES hides. Only the UUID says which is which to CUDA."""
    with suppress(nvml.NVMLError):
        nvml.nvmlInit()
        try:
            handles = [_ask(nvml.nvmlDeviceGetHandleByIndex, index) for index in range(nvml.nvmlDeviceGetCount())]
            return [_describe(index, handle) for index, handle in enumerate(handles) if handle is not None]
        finally:
            nvml.nvmlShutdown()
    return []


def _describe(index: int, handle: Any) -> Device:
    pci = _ask(nvml.nvmlDeviceGetPciInfo, handle)
    return Device(
        id=f"GPU {index}",
        name=_ask(nvml.nvmlDeviceGetName, handle) or "an NVIDIA GPU",
        driver=_ask(nvml.nvmlSystemGetDriverVersion),
        uuid=_ask(nvml.nvmlDeviceGetUUID, handle),
        bus=f"{pci.domain:04x}:{pci.bus:02x}:{pci.device:02x}" if pci else None,
        health=_health(handle),
    )


def _health(handle: Any) -> Health:
    def errors(kind: int, period: int) -> Any:
        return _ask(nvml.nvmlDeviceGetTotalEccErrors, handle, kind, period)

    mode = _ask(nvml.nvmlDeviceGetEccMode, handle)
    *_, pending, failed = _ask(nvml.nvmlDeviceGetRemappedRows, handle) or (None, None)
    if pending is None:  # before Ampere, whole pages are retired
        pending = _ask(nvml.nvmlDeviceGetRetiredPagesPendingStatus, handle)
    reasons = _ask(nvml.nvmlDeviceGetCurrentClocksThrottleReasons, handle)
    slowdown = nvml.NVML_TEMPERATURE_THRESHOLD_SLOWDOWN
    return Health(
        ecc=bool(mode and mode[0]),
        corrected=errors(nvml.NVML_MEMORY_ERROR_TYPE_CORRECTED, nvml.NVML_VOLATILE_ECC),
        uncorrected=errors(nvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, nvml.NVML_VOLATILE_ECC),
        uncorrected_ever=errors(nvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, nvml.NVML_AGGREGATE_ECC),
        repair_pending=None if pending is None else bool(pending),
        repair_failed=None if failed is None else bool(failed),
        celsius=_ask(nvml.nvmlDeviceGetTemperature, handle, nvml.NVML_TEMPERATURE_GPU),
        slowdown_celsius=_ask(nvml.nvmlDeviceGetTemperatureThreshold, handle, slowdown),
        hardware_slowdown=None if reasons is None else bool(reasons & nvml.nvmlClocksThrottleReasonHwSlowdown),
    )


def _ask(query: Callable[..., Any], *arguments: Any) -> Any:
    """None where this GPU or this user has no answer."""
    with suppress(nvml.NVMLError):
        return query(*arguments)
    return None

"""List and open CUDA devices for `doctor`, through the driver API."""

import ctypes
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from firstfault.hardware.workbench import GROUP, DeviceFailed, Untestable, Words, would_load
from firstfault.model.cause import Cause
from firstfault.model.fault import Fault, Step
from firstfault.model.machine import Check, Device, Machine
from firstfault.platforms.api import Devices, Survey
from firstfault.platforms.cuda import health
from firstfault.platforms.cuda.arming import why_no_dumps
from firstfault.platforms.cuda.driver import LIBRARY, Driver, DriverError
from firstfault.platforms.cuda.known_answers import module_for
from firstfault.platforms.cuda.recording.codes import code_of, is_sticky, spelled
from firstfault.platforms.cuda.tools import INSTALL_COMMAND, find_tool
from firstfault.runfolder.settings import Settings

_LIBRARIES = (LIBRARY, "libnvidia-ml.so.1", "libcudart.so.13", "libcudart.so.12", "libcudart.so.11.0")
_TOOLS = {"CUDA instructions": "nvdisasm", "CUDA races and reads": "compute-sanitizer"}
_LIMITS = {  # by their numbers as device attributes
    "threads per block": 1,
    "blocks along x": 5,
    "blocks along y or z": 6,
    "bytes of shared memory per block": 8,
    "bytes of shared memory on request": 97,
    "bytes of constant memory": 9,
    "registers per block": 12,
    "multiprocessors": 16,
}
_WATCHDOG, _MAJOR, _MINOR = 17, 75, 76
_STUB, _NO_DEVICE = 34, 100
_GET_A_DRIVER = "install NVIDIA's driver; give a container the GPU with --gpus all"


def survey() -> Survey:
    found = Survey(machine=Machine(libraries=would_load(*_LIBRARIES)))
    machine = found.machine
    try:
        driver = _started()
        machine.devices = list(_devices(driver))
        machine.checks += [Check(name="CUDA devices", available=True), _dumps(), _counters(machine.devices)]
    except OSError:
        machine.checks.append(_no_devices(f"{LIBRARY} does not load", _GET_A_DRIVER))
    except DriverError as error:
        code, fix = code_of(error.result), _fix_for(error.result)
        machine.checks.append(_no_devices(code.meaning, fix))
        if error.result != _NO_DEVICE:
            summary = f"the CUDA driver does not start: {code.meaning}"
            found.fault = Fault(cause=code.cause, summary=summary, code=spelled(error.result))
            found.next_steps = [Step(f"To put it right, {fix}.")]
    for name, tool in _TOOLS.items():
        path = find_tool(tool)
        detail, fix_or_none = (str(path), None) if path else (f"{tool} was not found", INSTALL_COMMAND)
        machine.checks.append(Check(name=name, available=bool(path), detail=detail, fix=fix_or_none))
    return found


def _started() -> Driver:
    driver = Driver()
    driver.call("cuInit", 0)
    return driver


def _no_devices(reason: str, fix: str) -> Check:
    return Check(name="CUDA devices", available=False, detail=reason, fix=fix)


def _fix_for(result: int) -> str:
    if result == _STUB:
        return "take the toolkit's stubs folder out of LD_LIBRARY_PATH"
    if result == _NO_DEVICE and (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return f"check CUDA_VISIBLE_DEVICES, which is {visible!r}"
    if code_of(result).cause is Cause.DRIVER_MISMATCH:
        return f"reboot after a driver update, and check which {LIBRARY} loads"
    return "check that nvidia-smi lists the GPU for this user, in this container"


def _dumps() -> Check:
    reason = why_no_dumps(Settings(), Path(), os.environ)
    fix = "end that, or let `diagnose` find the kernel" if reason else None
    return Check(name="CUDA core dumps", available=not reason, detail=reason, fix=fix)


def _counters(devices: list[Device]) -> Check:
    if any(device.health for device in devices):
        return Check(name="ECC and temperature", available=True)
    fix = "check that nvidia-smi works; a container needs NVIDIA_DRIVER_CAPABILITIES=compute,utility"
    return Check(name="ECC and temperature", available=False, detail="NVML does not know these GPUs", fix=fix)


def _devices(driver: Driver) -> Iterator[Device]:
    version, reports = driver.get("cuDriverGetVersion"), {report.uuid: report for report in health.read()}
    for index in range(driver.get("cuDeviceGetCount")):
        handle, name, identity = driver.get("cuDeviceGet", index), *map(ctypes.create_string_buffer, (256, 16))
        driver.call("cuDeviceGetName", name, len(name), handle)
        driver.call("cuDeviceGetUuid", identity, handle)
        device = Device(
            id=f"cuda:{index}",
            name=f"{name.value.decode()} (sm_{_capability(driver, handle)})",
            driver=f"CUDA {version // 1000}.{version % 1000 // 10}",
            uuid=f"GPU-{uuid.UUID(bytes=identity.raw)}",
            memory=driver.get("cuDeviceTotalMem_v2", handle),
            limits={limit: driver.get("cuDeviceGetAttribute", number, handle) for limit, number in _LIMITS.items()},
        )
        if report := reports.get(device.uuid):
            device.driver, device.bus, device.health = f"{report.driver} ({device.driver})", report.bus, report.health
        if driver.get("cuDeviceGetAttribute", _WATCHDOG, handle):
            device.driver = f"{device.driver}, with a watchdog on long kernels"
        yield device


def _capability(driver: Driver, handle: int) -> int:
    major, minor = (driver.get("cuDeviceGetAttribute", number, handle) for number in (_MAJOR, _MINOR))
    return 10 * major + minor


class _Memory:
    def __init__(self, driver: Driver, words: int) -> None:
        self._driver, self.address = driver, driver.get("cuMemAlloc_v2", 4 * words)

    def write(self, words: Words, at: int = 0) -> None:
        self._driver.call("cuMemcpyHtoD_v2", self.address + 4 * at, words.ctypes.data, words.nbytes)

    def read(self, count: int) -> Words:
        words = np.empty(count, np.uint32)
        self._driver.call("cuMemcpyDtoH_v2", words.ctypes.data, self.address, words.nbytes)
        return words


class _Workbench:
    def __init__(self, driver: Driver, handle: int) -> None:
        self._driver = driver
        code, self.kernels = module_for(_capability(driver, handle))
        self._module = driver.get("cuModuleLoadData", code)
        self.spare_bytes = driver.get("cuMemGetInfo_v2", ctypes.byref(ctypes.c_size_t())) // 2

    def allocate(self, words: int) -> _Memory:
        return _Memory(self._driver, words)

    def launch(self, kernel: str, threads: int, data: _Memory, other: _Memory, *numbers: int) -> None:
        function = self._driver.get("cuModuleGetFunction", self._module, f"test_{kernel}".encode())
        values = [ctypes.c_uint64(value) for value in (data.address, other.address, *numbers)]
        pointers = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
        self._driver.call("cuLaunchKernel", function, threads // GROUP, 1, 1, GROUP, 1, 1, 0, None, pointers, None)
        self._driver.call("cuCtxSynchronize")


@contextmanager
def opened(index: int) -> Iterator[_Workbench]:
    try:
        driver = _started()
        handle = driver.get("cuDeviceGet", index)
        driver.call("cuCtxSetCurrent", driver.get("cuDevicePrimaryCtxRetain", handle))
        yield _Workbench(driver, handle)
        driver.call("cuDevicePrimaryCtxRelease_v2", handle)
    except DriverError as error:
        cause = code_of(error.result).cause
        if not is_sticky(error.result) and cause is not Cause.UNKNOWN_DEVICE_ERROR:
            raise Untestable(str(error)) from error
        raise DeviceFailed(Fault(cause=cause, summary=str(error), code=spelled(error.result))) from error


DEVICES = Devices(survey, opened)

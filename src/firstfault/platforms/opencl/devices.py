"""List and open OpenCL devices for `doctor`, through pyopencl."""

import os
import shutil
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from firstfault.hardware.workbench import GROUP, DeviceFailed, Untestable, Words, would_load
from firstfault.model.cause import Cause
from firstfault.model.fault import Fault
from firstfault.model.machine import Check, Device, Machine
from firstfault.platforms.api import Devices, Survey
from firstfault.platforms.opencl.pocl_workaround import mend
from firstfault.platforms.opencl.replay.oclgrind import find_library

_INSTALL = "pip install pyopencl pocl-binary-distribution"
_MOST_ON_A_GPU, _MOST_ON_A_CPU = 1 << 30, 32 << 20  # OpenCL does not say how much memory is free
_LIMITS = {
    "work-items per group": "max_work_group_size",
    "bytes of local memory": "local_mem_size",
    "bytes in one buffer": "max_mem_alloc_size",
    "bytes of constant memory": "max_constant_buffer_size",
    "compute units": "max_compute_units",
}


def survey() -> Survey:
    machine = Machine(libraries=would_load("libOpenCL.so.1"))
    if not find_spec("pyopencl"):
        machine.checks.append(_check("OpenCL devices", None, "pyopencl is not installed", _INSTALL))
    else:
        machine.devices = [_describe(index, device) for index, device in enumerate(_devices())]
        found = f"{len(machine.devices)} found" if machine.devices else None
        machine.checks.append(_check("OpenCL devices", found, "no OpenCL driver offers one", _INSTALL))
    if any("Portable Computing Language" in (device.driver or "") for device in machine.devices):
        machine.checks.append(_check("kernels on PoCL", shutil.which("ld"), "it needs a linker", "apt install gcc"))
    oclgrind = str(find_library() or "")
    machine.checks.append(_check("OpenCL races and reads", oclgrind, "Oclgrind was not found", "apt install oclgrind"))
    machine.libraries |= dict(_registered_drivers())
    return Survey(machine=machine)


def _check(name: str, found: str | None, missing: str, fix: str) -> Check:
    return Check(name=name, available=bool(found), detail=found or missing, fix=None if found else fix)


def _devices() -> list[Any]:
    import pyopencl as cl

    devices = []
    with suppress(cl.Error):  # it is an error to have no platform, or a platform with no device
        for platform in cl.get_platforms():
            with suppress(cl.Error):
                devices += platform.get_devices()
    return list({device.int_ptr: device for device in devices}.values())  # a driver may be registered twice


def _describe(index: int, device: Any) -> Device:
    import pyopencl as cl

    return Device(
        id=f"opencl:{index}",
        name=device.name.strip(),
        is_cpu=bool(device.type & cl.device_type.CPU),
        driver=f"{device.platform.name} {device.driver_version}",
        memory=device.global_mem_size,
        limits={name: getattr(device, query) for name, query in _LIMITS.items()},
    )


def _registered_drivers() -> Iterator[tuple[str, str]]:
    vendors = Path(os.environ.get("OCL_ICD_VENDORS") or "/etc/OpenCL/vendors")
    for file in sorted(vendors.glob("*.icd")):
        with suppress(OSError):
            name = file.read_text(errors="replace").strip()
            yield file.name, would_load(name).get(name, f"{name}, which does not load")


class _Memory:
    address = None

    def __init__(self, queue: Any, words: int) -> None:
        import pyopencl as cl

        self._queue, self._copy = queue, cl.enqueue_copy
        self.buffer = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, 4 * words)

    def write(self, words: Words, at: int = 0) -> None:
        self._copy(self._queue, self.buffer, words, dst_offset=4 * at)

    def read(self, count: int) -> Words:
        words = np.empty(count, np.uint32)
        self._copy(self._queue, words, self.buffer)
        return words


class _Workbench:
    def __init__(self, device: Any) -> None:
        import pyopencl as cl

        mend(device.int_ptr)
        self._queue = cl.CommandQueue(cl.Context([device]))
        rounding = {
            "FLOAT32": device.single_fp_config,
            "FLOAT64": "fp64" in device.extensions and device.double_fp_config,
        }
        options = [f"-DWITH_{name}" for name, able in rounding.items() if able & cl.device_fp_config.ROUND_TO_NEAREST]
        source = Path(__file__).with_name("known_answers.cl").read_text()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # some compilers always have something to say
            program = cl.Program(self._queue.context, source).build(options)
        self._kernels = {kernel.function_name.removeprefix("test_"): kernel for kernel in program.all_kernels()}
        self.kernels = set(self._kernels)
        most = _MOST_ON_A_CPU if device.type & cl.device_type.CPU else _MOST_ON_A_GPU
        self.spare_bytes: int = min(device.global_mem_size // 4, most)

    def allocate(self, words: int) -> _Memory:
        return _Memory(self._queue, words)

    def launch(self, kernel: str, threads: int, data: _Memory, other: _Memory, *numbers: int) -> None:
        arguments = (data.buffer, other.buffer, *map(np.uint32, numbers))
        self._kernels[kernel](self._queue, (threads,), (GROUP,), *arguments).wait()


@contextmanager
def opened(index: int) -> Iterator[_Workbench]:
    import pyopencl as cl

    try:
        bench = _Workbench(_devices()[index])
    except cl.Error as error:
        raise Untestable(str(error).partition("\n")[0]) from error
    try:
        yield bench
    except cl.Error as error:
        if isinstance(error, cl.MemoryError | cl.LogicError):  # too little memory, or groups that are too large for it
            raise Untestable(str(error)) from error
        raise DeviceFailed(Fault(cause=Cause.UNKNOWN_DEVICE_ERROR, summary=str(error))) from error


DEVICES = Devices(survey, opened)

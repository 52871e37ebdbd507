"""OpenCL, on any device."""

from collections.abc import Callable

from firstfault.platforms.api import Arm, Devices, Platform, ReadRun, Replayer


def _arm() -> Arm:
    from firstfault.platforms.opencl.arming import arm

    return arm


def _read_run() -> ReadRun:
    from firstfault.platforms.opencl.recording import read_run

    return read_run


def _replayer() -> Replayer:
    from firstfault.platforms.opencl.replay import oclgrind, packing, running

    return Replayer(pack=packing.pack, replay=running.replay, check=oclgrind.check)


def _devices() -> Devices:
    from firstfault.platforms.opencl.devices import opened, survey

    return Devices(survey, opened)


def _wait_for_devices() -> Callable[[], None]:
    from firstfault.platforms.opencl.pytest_hooks import wait_for_devices

    return wait_for_devices


PLATFORM = Platform(
    name="opencl",
    arm=_arm,
    read_run=_read_run,
    replayer=_replayer,
    devices=_devices,
    wait_for_devices=_wait_for_devices,
    run_files=("processes/*-*",),
    capture_variables={"PYOPENCL_NO_CACHE": "1"},  # the checker needs kernels that were built from source
    recorder_repairs=(b"unknown target CPU 'generic'",),  # see pocl_workaround.py
)

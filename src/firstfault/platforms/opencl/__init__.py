"""OpenCL, on any device."""

from firstfault.platforms.api import Platform, Replayer, lazy


def _replayer() -> Replayer:
    from firstfault.platforms.opencl.replay import oclgrind, packing, running

    return Replayer(pack=packing.pack, replay=running.replay, check=oclgrind.check)


PLATFORM = Platform(
    name="opencl",
    arm=lazy("opencl.arming:arm"),
    read_run=lazy("opencl.recording:read_run"),
    replayer=_replayer,
    devices=lazy("opencl.devices:DEVICES"),
    wait_for_devices=lazy("opencl.pytest_hooks:wait_for_devices"),
    run_files=("processes/*-*",),
    capture_variables={"PYOPENCL_NO_CACHE": "1"},  # the checker needs kernels that were built from source
    recorder_repairs=(b"unknown target CPU 'generic'",),  # see pocl_workaround.py
)

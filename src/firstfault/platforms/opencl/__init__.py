"""OpenCL, on any device."""

from firstfault.platforms.api import Platform, Replayer, lazy


def _replayer() -> Replayer:
    from firstfault.platforms.opencl.replay import checking, oclgrind, packing, screening

    return Replayer(pack=packing.pack, replay=oclgrind.replay, check=checking.check, screen=screening.screen)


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

"""NVIDIA GPUs through CUDA."""

from collections.abc import Callable

from firstfault.model.machine import Device
from firstfault.platforms.api import Arm, ArtifactReader, Devices, Platform, ReadRun, Replayer


def _artifacts() -> ArtifactReader:
    from firstfault.platforms.cuda import artifacts

    return artifacts


def _arm() -> Arm:
    from firstfault.platforms.cuda.arming import arm

    return arm


def _read_run() -> ReadRun:
    from firstfault.platforms.cuda.recording import read_run

    return read_run


def _replayer() -> Replayer:
    from firstfault.platforms.cuda.demangle import demangle, short_name
    from firstfault.platforms.cuda.replay import checking, packing, running, screening

    return Replayer(
        pack=packing.pack,
        replay=running.replay,
        check=checking.check,
        screen=screening.screen,
        full_name=demangle,
        short_name=short_name,
    )


def _devices() -> Devices:
    from firstfault.platforms.cuda.devices import opened, survey

    return Devices(survey, opened)


def _health() -> list[Device]:
    from firstfault.platforms.cuda.health import read

    return read()


def _wait_for_devices() -> Callable[[], None]:
    from firstfault.platforms.cuda.pytest_hooks import wait_for_devices

    return wait_for_devices


PLATFORM = Platform(
    name="cuda",
    artifacts=_artifacts,
    arm=_arm,
    read_run=_read_run,
    replayer=_replayer,
    devices=_devices,
    health=_health,
    wait_for_devices=_wait_for_devices,
    run_files=("processes/*-*", "dumps/*.core"),
    # Line information for code that is compiled at run time. Code that a cache already holds would have none.
    capture_variables={
        "FIRSTFAULT_LINE_INFO": "1",
        "TRITON_DISABLE_LINE_INFO": "0",
        "CUPY_CACHE_DIR": "{scratch}/cupy",
        "PYTORCH_KERNEL_CACHE_PATH": "{scratch}",
    },
)

"""PyTorch and the frameworks built on it."""

from firstfault.platforms.api import Arm, ArtifactReader, Devices, Platform, ReadRun, Refine, StepTracer


def _refine() -> Refine:
    from firstfault.platforms.pytorch.refine import refine

    return refine


def _artifacts() -> ArtifactReader:
    from firstfault.platforms.pytorch import artifacts

    return artifacts


def _arm() -> Arm:
    from firstfault.platforms.pytorch.arming import arm

    return arm


def _read_run() -> ReadRun:
    from firstfault.platforms.pytorch.recorded import read

    return read


def _step_tracer() -> StepTracer:
    from firstfault.platforms.pytorch import rerun

    return rerun


def _devices() -> Devices:
    from firstfault.platforms.pytorch.devices import survey

    return Devices(survey)


PLATFORM = Platform(
    name="pytorch",
    refine=_refine,
    artifacts=_artifacts,
    arm=_arm,
    read_run=_read_run,
    step_tracer=_step_tracer,
    devices=_devices,
)

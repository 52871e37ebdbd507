"""For `doctor`: whether the numerical checks have a PyTorch to work in."""

from importlib.metadata import PackageNotFoundError, version

from firstfault.model.machine import Check, Machine
from firstfault.platforms.api import Devices, Survey


def survey() -> Survey:
    try:
        check = Check(name="NaN tracing", available=True, detail=f"PyTorch {version('torch')}")
    except PackageNotFoundError:
        fix = "none is needed if the program's own Python has it"
        check = Check(name="NaN tracing", available=False, detail="this Python has no PyTorch", fix=fix)
    return Survey(machine=Machine(checks=[check]))


DEVICES = Devices(survey)

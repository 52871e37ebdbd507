"""Turn on the recorder's OpenCL checks."""

from collections.abc import Mapping
from pathlib import Path

from firstfault.runfolder.settings import Arming, Settings


def arm(settings: Settings, folder: Path, environment: Mapping[str, str]) -> Arming:
    # A program that pyopencl loads from its cache of binaries has no source and no argument names.
    # The program can tell that its cache is off, so only a capture, which needs the source, turns it off.
    variables = {"PYOPENCL_NO_CACHE": "1"} if settings.capture else {}
    if settings.numerics:
        variables["FIRSTFAULT_OPENCL_NUMERICS"] = "1"
    if settings.hang_after is not None:
        variables["FIRSTFAULT_HANG_MILLISECONDS"] = str(max(1, round(settings.hang_after * 1000)))
    return Arming(variables=variables)

"""Turn on the driver's core dumps and the recorder's CUDA checks."""

from collections.abc import Mapping
from pathlib import Path

from firstfault.platforms.cuda.tools import driver_branch
from firstfault.runfolder.settings import Arming, Settings
from firstfault.storage.private import make_private_folder, write_private

DUMPS = "dumps"  # in the run folder: PID.core, named as native/recorder/cuda/checks/dump/dumps.c expects
WHY_NO_DUMPS = "dumps-off.txt"

_CUPY_HOOK = Path(__file__).with_name("cupy_hook.py")
# No such folder exists: only a dump that the recorder takes over leaves the program alive.
_THROUGH_RECORDER = "through-recorder"
_FIRST_WITH_FLAGS = 555
# Without the last flag, a device assert cuts the dump short. A driver passes over flags that it doesn't know.
_SMALL_DUMP = (
    "skip_global_memory,skip_shared_memory,skip_local_memory,skip_nonrelocated_elf_images,skip_constbank_memory"
)


def arm(settings: Settings, folder: Path, environment: Mapping[str, str]) -> Arming:
    variables = {"FIRSTFAULT_CUDA_NUMERICS": "1"} if settings.numerics else {}
    if settings.hang_after is not None:
        variables["FIRSTFAULT_HANG_MILLISECONDS"] = str(max(1, round(settings.hang_after * 1000)))
    if reason := why_no_dumps(settings, folder, environment):
        write_private(folder / WHY_NO_DUMPS, reason.encode())
    else:
        make_private_folder(folder / DUMPS)
        variables |= _dump_variables(folder / DUMPS, on_request=settings.hang_after is not None)
    # A capture wants each array's own bounds too.
    wants_arrays = settings.guard or settings.capture or "FIRSTFAULT_CAPTURE_PLAN" in settings.variables
    return Arming(variables=variables, python_hooks=[_CUPY_HOOK] if wants_arrays else [])


def why_no_dumps(settings: Settings, folder: Path, environment: Mapping[str, str]) -> str | None:
    if not settings.dump:
        return "--no-dump was given"
    if Path(environment.get("CUDA_MPS_PIPE_DIRECTORY", "/tmp/nvidia-mps"), "control").exists():
        return "MPS is running, where one client's dump would end every other client"
    if environment.get("CUDA_INJECTION64_PATH"):
        return "CUDA_INJECTION64_PATH is set, which turns them off"
    if environment.get("CUDA_DEVICE_WAITS_ON_EXCEPTION") == "1":
        return "CUDA_DEVICE_WAITS_ON_EXCEPTION is set, which waits for a debugger instead"
    is_outer_runs = _THROUGH_RECORDER in environment.get("CUDA_COREDUMP_FILE", "")
    if environment.get("CUDA_ENABLE_COREDUMP_ON_EXCEPTION") == "1" and not is_outer_runs:
        return "you have set them up yourself; give yours to `firstfault explain`"
    if "%" in str(folder):
        return "the run folder's path holds a %, which the driver would expand"
    return None


def _dump_variables(dumps: Path, *, on_request: bool) -> dict[str, str]:
    variables = {
        "CUDA_ENABLE_COREDUMP_ON_EXCEPTION": "1",
        "CUDA_COREDUMP_FILE": f"{dumps}/{_THROUGH_RECORDER}/%p.core",
        "CUDA_COREDUMP_GENERATION_FLAGS": _SMALL_DUMP,
    }
    # A container's libcuda can be newer than the kernel's module, so an old module needs both spellings.
    if (driver_branch() or 0) < _FIRST_WITH_FLAGS:
        variables["CUDA_ENABLE_LIGHTWEIGHT_COREDUMP"] = "1"
    if on_request:
        variables |= {"CUDA_ENABLE_USER_TRIGGERED_COREDUMP": "1", "CUDA_COREDUMP_PIPE": f"{dumps}/%p.pipe"}
        variables["PYTHONFAULTHANDLER"] = "1"  # ending a stuck program then prints its Python stack
    return variables

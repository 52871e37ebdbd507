"""OpenCL's part in capturing and replaying, as `capsules.platform.Replayer` describes it."""

from pathlib import Path

from firstfault.capsules.format import Capsule
from firstfault.model.event import Findings
from firstfault.model.fault import Fault
from firstfault.platforms.opencl.arming import BUILD_FROM_SOURCE
from firstfault.platforms.opencl.replay import oclgrind
from firstfault.platforms.opencl.replay.packing import pack
from firstfault.platforms.opencl.replay.running import replay
from firstfault.runfolder.recording import Recording

__all__ = ["capture_variables", "check", "name", "pack", "replay", "symbol_of"]


def capture_variables(scratch: Path) -> dict[str, str]:
    """Have kernels built from source, which the checker needs."""
    return dict(BUILD_FROM_SOURCE)


def symbol_of(recording: Recording, fault: Fault) -> str | None:
    return fault.kernel if any(kernel.name == fault.kernel for kernel in recording.kernels.values()) else None


def check(capsule: Capsule, device: str | None, scratch: Path, timeout: float) -> Findings:
    return oclgrind.check(capsule, scratch, timeout)


def name(symbol: str) -> str:
    return symbol

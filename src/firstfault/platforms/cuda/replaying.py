"""CUDA's side of `capsules.platform.Replayer`. Every `diagnose` imports it, so the work is imported when needed."""

from collections.abc import Sequence
from pathlib import Path

from firstfault.capsules.format import Capsule
from firstfault.capsules.platform import Replayed
from firstfault.capsules.taken import Taken
from firstfault.model.event import Findings
from firstfault.model.fault import Fault
from firstfault.platforms.cuda.demangle import demangle, short_name
from firstfault.runfolder.recording import Recording


def capture_variables(scratch: Path) -> dict[str, str]:
    """Line information for code that is compiled at run time. Code that a cache already holds would have none."""
    return {
        "FIRSTFAULT_LINE_INFO": "1",
        "TRITON_DISABLE_LINE_INFO": "0",
        "CUPY_CACHE_DIR": str(scratch / "cupy"),
        "PYTORCH_KERNEL_CACHE_PATH": str(scratch),
    }


def name(symbol: str) -> str:
    return short_name(symbol)


def symbol_of(recording: Recording, fault: Fault) -> str | None:
    symbols = [kernel.name for kernel in recording.kernels.values() if kernel.name]
    return next((symbol for symbol in symbols if fault.kernel in (symbol, demangle(symbol))), None)


def pack(taken: Taken, capsule: Capsule) -> None:
    from firstfault.platforms.cuda.replay import packing

    packing.pack(taken, capsule)


def replay(capsule: Capsule, device: str | None, repeat: int, scratch: Path, timeout: float) -> Replayed:
    from firstfault.platforms.cuda.replay import running

    return running.replay(capsule, device, repeat, scratch, timeout)


def check(capsule: Capsule, device: str | None, scratch: Path, timeout: float) -> Findings:
    from firstfault.platforms.cuda.replay import checking

    return checking.check(capsule, device, scratch, timeout)


def screen(capsules: Sequence[Capsule], scratch: Path, timeout: float) -> list[Findings | None]:
    from firstfault.platforms.cuda.replay import screening

    return screening.screen(capsules, scratch, timeout)

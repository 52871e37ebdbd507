"""Run our own copy of the replay script in a child process, since a kernel fault ruins its CUDA context."""

import math
import re
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from firstfault import children
from firstfault.capsules.format import Capsule
from firstfault.model.cause import HANGS, Cause
from firstfault.model.errors import InputError
from firstfault.model.event import Event
from firstfault.model.fault import Buffer, Dim3, Fault, Location
from firstfault.model.wording import counted
from firstfault.platforms.api import CannotReplay, Replayed
from firstfault.platforms.cuda.demangle import short_name
from firstfault.platforms.cuda.recording import codes
from firstfault.platforms.cuda.replay.details import details_of
from firstfault.watch.environment import unwatched_environment

HIDDEN_BY_A_POOL = "overruns inside an allocation that a framework may have cut into tensors"

_SCRIPT = Path(__file__).with_name("script.py")
_MOST_OUTPUT = 16 << 20
_SECONDS_FOR_MORE_REPORTS = 1.5
_A_REPORTS_PLACE = re.compile(rb"^========= +(at|(Read|Write) Thread) ", re.MULTILINE)
_ASSERTION = re.compile(
    r"^(?P<file>[^\n]+?):(?P<line>\d+): .*?block: \[(?P<block>[\d,]+)\], thread: \[(?P<thread>[\d,]+)\] "
    r"Assertion `(?P<text>.*)` failed",
    re.MULTILINE,
)


class Attempt(Struct):
    """The script's report, and what it and the kernel printed."""

    device: str | None = None
    addresses: dict[str, int] = {}
    launched: bool = False
    error: int = 0
    failed_call: str | None = None
    problem: str | None = None
    stray: tuple[int, int] | None = None
    seconds: float | None = None
    outputs: list[str] = []
    finished: int = 0  # how many capsules, for in_turn.py
    printed: str = ""
    status: int | None = None  # None if it ran out of time


def run_script(
    capsule: Capsule,
    device: str | None,
    options: Sequence[str | Path],
    scratch: Path,
    timeout: float,
    under: Sequence[str | Path] = (),
) -> Attempt:
    """With no device named, on the one of the number that it was captured on, or else the first."""
    number = details_of(capsule).device if device is None else _device_number(device)
    script: list[str | Path] = [sys.executable, "-I", "-S", _SCRIPT, capsule.path, "--device", str(number)]
    attempt = run_child(lambda report: [*under, *script, "--report", report, *options], scratch, timeout)
    if device is None and number and attempt.failed_call == "cuDeviceGet":
        return run_script(capsule, "0", options, scratch, timeout, under)
    attempt.device = f"{attempt.device} (GPU {number})"
    return attempt


def run_child(command: Callable[[Path], Sequence[str | Path]], scratch: Path, timeout: float) -> Attempt:
    """`command` is given the file to write its report to."""
    folder = Path(tempfile.mkdtemp(dir=scratch))
    environment = {name: value for name, value in unwatched_environment().items() if "COREDUMP" not in name}
    printed, report = folder / "printed", folder / "report"
    reported = math.inf

    def has_reported_enough() -> bool:
        """A checker can take minutes over the millionth repeat of a report, so it is ended soon after its first."""
        nonlocal reported
        if reported == math.inf and _A_REPORTS_PLACE.search(_start_of(printed)):
            reported = time.monotonic()
        return time.monotonic() > reported + _SECONDS_FOR_MORE_REPORTS

    status = children.wait(children.spawn(command(report), environment, printed), timeout, stop=has_reported_enough)
    if status is None and reported < math.inf:
        status = 1
    attempt = Attempt()
    with suppress(OSError, msgspec.DecodeError):
        attempt = msgspec.json.decode(report.read_bytes(), type=Attempt)
    attempt.printed, attempt.status = _start_of(printed).decode(errors="replace"), status
    return attempt


def _start_of(printed: Path) -> bytes:
    with printed.open("rb") as file:
        return file.read(_MOST_OUTPUT)


def _device_number(device: str) -> int:
    number = device.lower().removeprefix("cuda:")
    if not re.fullmatch("[0-9]{1,4}", number):
        raise InputError(f"a CUDA capsule cannot run on {device!r}", fix="name a GPU by its number: --device 0")
    return int(number)


def require_launch(capsule: Capsule, attempt: Attempt, timeout: float) -> None:
    """Raises unless the script got as far as the launch."""
    if attempt.launched:
        return
    if attempt.status is None:
        raise CannotReplay(f"the replay of {short_name(capsule.kernel)} had not begun after {timeout:.0f} s")
    if attempt.error:
        raise CannotReplay(
            f"the launch could not be set up: {codes.code_of(attempt.error).meaning} ({attempt.problem})"
        )
    if "libcuda" in (attempt.problem or ""):
        raise CannotReplay("this machine has no CUDA driver, and a CUDA capsule needs an NVIDIA GPU")
    last_words = attempt.problem or attempt.printed.strip().rpartition("\n")[2].strip("= ")
    raise CannotReplay(f"the replay could not start: {last_words or f'it ended with status {attempt.status}'}")


def replay(capsule: Capsule, device: str | None, repeat: int, scratch: Path, timeout: float) -> Replayed:
    details = details_of(capsule)
    out = Path(tempfile.mkdtemp(dir=scratch))
    attempt = run_script(capsule, device, ["--repeat", str(repeat), "--out", out], scratch, timeout)
    require_launch(capsule, attempt, timeout)
    replayed = Replayed(
        device=str(attempt.device), outputs=[out / name for name in attempt.outputs], seconds=attempt.seconds
    )
    fault = fault_of(capsule, attempt)
    if attempt.status is None and not attempt.outputs:
        summary = f"{short_name(details.symbol)} had not finished after {timeout:.0f} s"
        if not capsule.fault or capsule.fault.cause not in HANGS:
            raise CannotReplay(summary)
        fault = Fault(cause=Cause.DEVICE_HANG, summary=summary)
    elif not fault and attempt.status:
        raise CannotReplay(
            f"the replay ended with status {attempt.status}: {attempt.problem or attempt.printed[-200:]}"
        )
    replayed.event = Event(fault=fault) if fault else None
    replayed.not_checked = [HIDDEN_BY_A_POOL] if any(place.may_be_pool for place in details.places.values()) else []
    return replayed


def fault_of(capsule: Capsule, attempt: Attempt) -> Fault | None:
    """What the launch did by itself, with no checker."""
    name = short_name(capsule.kernel)
    if attempt.stray:
        first, last = attempt.stray
        buffer = nearest_buffer(capsule, attempt, first)
        buffer.reach = last - first + 1
        return Fault(cause=Cause.ILLEGAL_ADDRESS, summary=f"{name} wrote {outside(buffer)}", buffer=buffer)
    if failed := list(_ASSERTION.finditer(attempt.printed)):
        match = min(failed, key=lambda match: (dim3(match["block"])[::-1], dim3(match["thread"])[::-1]))
        return Fault(
            cause=Cause.DEVICE_ASSERT,
            summary=f"{name} failed the assertion `{match['text']}`",
            source=Location(match["file"], int(match["line"])),
            block=dim3(match["block"]),
            thread=dim3(match["thread"]),
        )
    if codes.is_sticky(attempt.error):
        code = codes.code_of(attempt.error)
        return Fault(cause=code.cause, summary=f"{name} {code.meaning}", code=codes.spelled(attempt.error))
    if attempt.failed_call == "cuLaunchKernelEx":
        raise CannotReplay(f"this device refused the launch: {codes.code_of(attempt.error).meaning}")
    return None


def dim3(text: str) -> Dim3:
    x, y, z, *_ = *map(int, re.findall("[0-9]+", text)), 0, 0, 0
    return x, y, z


def distance(buffer: Buffer) -> int:
    """Of its offset from its bytes; 0 inside them."""
    offset, size = buffer.offset or 0, buffer.size or 0
    return max(-offset, offset - size + 1, 0)


def nearest_buffer(capsule: Capsule, attempt: Attempt, address: int) -> Buffer:
    placed = (b for b in capsule.buffers if b.name in attempt.addresses)
    candidates = [Buffer(name=b.name, size=b.size, offset=address - attempt.addresses[b.name]) for b in placed]
    nearest = min(candidates, key=distance, default=Buffer())
    nearest.freed = details_of(capsule).places[nearest.name].freed if nearest.name else None
    return nearest


def outside(buffer: Buffer) -> str:
    where = "before the start of" if (buffer.offset or 0) < 0 else "past the end of"
    where = "inside the freed" if buffer.freed and not distance(buffer) else where
    return f"{where} {buffer.name} ({counted(buffer.size or 0, 'byte')}), at offset {buffer.offset:,}"

"""Everything that `doctor` asks of a driver, in a child process, since a driver may crash or hang.

python -m firstfault.workflows.devices.child ANSWER_FILE PLATFORM [DEVICE_INDEX [MEMORY_BYTES]]
"""

import sys
import tempfile
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import Struct

from firstfault import children
from firstfault.hardware.known_answers import run_tests
from firstfault.hardware.workbench import DeviceFailed, Untestable
from firstfault.model.cause import Cause, Certainty
from firstfault.model.fault import Fault
from firstfault.model.machine import KnownAnswer
from firstfault.platforms import registry
from firstfault.platforms.api import Devices, Survey
from firstfault.watch.environment import unwatched_environment

_SURVEY_SECONDS, _TEST_SECONDS = 90, 300  # many times what a sound machine needs under load

Answer = TypeVar("Answer")


class Tested(Struct, kw_only=True):
    answers: list[KnownAnswer] = []
    fault: Fault | None = None
    obstacle: str | None = None  # why the tests could not all run


class _NoAnswer(Exception):
    pass


def survey(platform: str) -> Survey:
    try:
        return _ask([platform], Survey, _SURVEY_SECONDS)
    except _NoAnswer as reason:
        return Survey(gaps=[f"the {platform} devices could not be listed: {reason}"])
    except TimeoutError:
        return Survey(fault=_hang(f"the {platform} driver did not list its devices in {_SURVEY_SECONDS} s"))


def try_device(device_id: str, memory_bytes: int | None) -> Tested:
    try:
        return _ask([*device_id.split(":"), *([str(memory_bytes)] if memory_bytes else [])], Tested, _TEST_SECONDS)
    except _NoAnswer as reason:
        return Tested(obstacle=str(reason))
    except TimeoutError:
        return Tested(fault=_hang(f"it did not finish tests of a few seconds in {_TEST_SECONDS} s"))


def _hang(summary: str) -> Fault:
    return Fault(cause=Cause.DEVICE_HANG, summary=summary, certainty=Certainty.INFERRED)


def _ask(arguments: list[str], kind: type[Answer], seconds: float) -> Answer:
    with tempfile.TemporaryDirectory(prefix="firstfault-") as scratch:
        answer, log = Path(scratch, "answer.json"), Path(scratch, "log")
        child = children.spawn([sys.executable, "-m", __name__, answer, *arguments], unwatched_environment(), log)
        if (status := children.wait(child, seconds)) is None:
            raise TimeoutError
        if not answer.exists():
            last = log.read_text(errors="replace").strip().rpartition("\n")[2]
            raise _NoAnswer(f"the driver crashed (signal {-status}) {last}".strip() if status < 0 else last)
        return msgspec.json.decode(answer.read_bytes(), type=kind)


def _test(devices: Devices, index: int, memory_bytes: int | None = None) -> Tested:
    assert devices.opened
    tested = Tested()
    try:
        with devices.opened(index) as bench:
            tested.answers.extend(run_tests(bench, memory_bytes or bench.spare_bytes))
    except Untestable as reason:
        tested.obstacle = str(reason)
    except DeviceFailed as failure:
        tested.fault = failure.fault
    return tested


def _main(answer_file: str, platform: str, *numbers: str) -> None:
    load = registry.named(platform).devices
    assert load
    answer = _test(load(), *map(int, numbers)) if numbers else load().survey()
    Path(answer_file).write_bytes(msgspec.json.encode(answer))


if __name__ == "__main__":
    _main(*sys.argv[1:])

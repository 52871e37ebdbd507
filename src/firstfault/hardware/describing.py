"""Format a machine's devices, health and test results as a verdict's notes."""

import textwrap
import time
from collections.abc import Iterator

from firstfault.hardware.known_answers import MEMORY
from firstfault.hardware.reading import Logged
from firstfault.hardware.symptoms import wrong_in_words
from firstfault.model.fault import Note
from firstfault.model.machine import Device, Health, Machine, WrongWord
from firstfault.model.wording import rounded_size

_WIDTH = 96
_MOST_LOGGED = 20
_MOST_WORDS = 6  # on the screen; the JSON has more


def machine_notes(machine: Machine) -> Iterator[Note]:
    for device in machine.devices:
        limits = ", ".join(f"{value:,} {name}" for name, value in device.limits.items())
        facts = [
            f"driver {device.driver}",
            " at ".join(filter(None, [device.uuid, device.bus])),
            health_in_words(device.health or Health()),
        ]
        size = f", {rounded_size(device.memory)}" if device.memory else ""
        yield Note(device.name + size, device.id, lines=[*filter(None, facts), *textwrap.wrap(limits, _WIDTH)])
    if machine.libraries:
        width = max(map(len, machine.libraries))
        lines = [f"{name:<{width}}  {path}" for name, path in machine.libraries.items()]
        yield Note("that a program would load, unless it brings its own", "libraries", lines=lines)
    if ready := [check.name for check in machine.checks if check.available]:
        yield Note(", ".join(ready), "can check")
    for check in machine.checks:
        if not check.available:
            yield Note(f"{check.name}: {check.detail}", "cannot", lines=[f"fix: {check.fix}"])


def health_in_words(health: Health) -> str:
    parts = []
    if health.ecc is not None:
        parts.append("ECC on" if health.ecc else "no ECC, so memory errors go unseen")
    if health.corrected is not None and health.uncorrected is not None:
        parts.append(f"{health.corrected:,} errors corrected and {health.uncorrected:,} not since the driver loaded")
    if health.uncorrected_ever:
        parts.append(f"{health.uncorrected_ever:,} uncorrected in its life")
    if health.celsius is not None:
        limit = f" (it slows at {health.slowdown_celsius})" if health.slowdown_celsius else ""
        parts.append(f"{health.celsius} °C{limit}")
    return "; ".join(parts)


def log_notes(logged: list[Logged]) -> Iterator[Note]:
    """The latest first."""
    for entry in reversed(logged[-_MOST_LOGGED:]):
        when = time.strftime("on %Y-%m-%d at %H:%M", time.localtime(entry.time))
        yield Note(f"the kernel logged {when}, of {entry.fault.device}: {entry.fault.summary}", count=entry.repeats)


def test_notes(device: Device) -> Iterator[Note]:
    passed = [test for test in device.tests if not test.wrong]
    if names := [f"{rounded_size(test.bytes)} of memory" if test.name == MEMORY else test.name for test in passed]:
        yield Note(f"{device.id}: {', '.join(names)}", "passed")
    for test in device.tests:
        if test.wrong:
            lines = list(map(_word, test.words[:_MOST_WORDS]))
            yield Note(f"{device.id}: {test.name}, {wrong_in_words(test)}", "FAILED", lines=lines)


def _word(word: WrongWord) -> str:
    address = "" if word.address is None else f" (address {word.address:#x})"
    values = f"expected {word.expected:#010x}, got {word.actual:#010x}, wrong bits {word.expected ^ word.actual:#010x}"
    return f"offset {word.offset:#x}{address}: {values}"

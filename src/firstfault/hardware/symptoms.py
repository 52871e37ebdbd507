"""Turn a device's health counters and failed known-answer tests into faults and warnings."""

from collections.abc import Iterator

from firstfault.hardware.known_answers import MEMORY
from firstfault.model.cause import Cause
from firstfault.model.fault import Fault
from firstfault.model.machine import Device, Health, KnownAnswer
from firstfault.model.wording import counted, rounded_size

_NEAR_SLOWDOWN_CELSIUS = 3
_MOST_BITS_NAMED = 6


def health_fault(device: Device) -> Fault | None:
    if device.health and device.health.repair_failed:
        return _fault(device, Cause.MEMORY_HARDWARE, "has bad memory that it could not replace")
    return None


def health_warnings(device: Device) -> Iterator[str]:
    health = device.health or Health()
    if health.uncorrected:
        yield f"{device.id} has had {counted(health.uncorrected, 'uncorrectable memory error')} since its driver loaded"
    if health.repair_pending:
        yield f"{device.id} has found bad memory, and needs a reset to replace it"
    if is_hot(health):
        heat = "" if health.celsius is None else f", at {health.celsius} °C"
        yield f"{device.id} is at the limit of its cooling or power{heat}"


def is_hot(health: Health) -> bool:
    celsius, limit = health.celsius, health.slowdown_celsius
    return bool(health.hardware_slowdown or (celsius and limit and celsius >= limit - _NEAR_SLOWDOWN_CELSIUS))


def wrong_answer_fault(device: Device) -> Fault | None:
    """Bad memory spoils the other tests too, so it goes first. Wrong arithmetic may be the driver's compiler."""
    failed = sorted((test for test in device.tests if test.wrong), key=lambda test: test.name != MEMORY)
    if not failed:
        return None
    test = failed[0]
    cause = Cause.MEMORY_HARDWARE if test.name == MEMORY else Cause.WRONG_RESULT
    fault = _fault(device, cause, f"failed the {test.name} test: {wrong_in_words(test)}")
    fault.address = test.words[0].address if test.words else None
    return fault


def wrong_in_words(test: KnownAnswer) -> str:
    if len(test.bits) > _MOST_BITS_NAMED:
        bits = f"{len(test.bits)} of their bits"
    else:
        bits = ("bit " if len(test.bits) == 1 else "bits ") + ", ".join(map(str, test.bits))
    return f"{counted(test.wrong, 'wrong word')} in {rounded_size(test.bytes)}, in {bits}"


def _fault(device: Device, cause: Cause, what: str) -> Fault:
    return Fault(cause=cause, summary=f"{device.id} {what}", device=device.id, device_name=device.name)

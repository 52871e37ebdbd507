"""Gather evidence of hardware faults during trials: ECC counters, the kernel log and known-answer tests."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from firstfault.hardware.reading import Reading
from firstfault.hardware.symptoms import is_hot
from firstfault.model.cause import HARDWARE, Cause
from firstfault.model.fault import Fault
from firstfault.model.machine import Device, Health
from firstfault.model.verdict import Verdict
from firstfault.model.wording import counted


@dataclass
class Evidence:
    faults: list[Fault] = field(default_factory=list)  # of the hardware itself, while the trials ran
    hints: list[str] = field(default_factory=list)  # against it, though they prove nothing
    ruled_out: list[str] = field(default_factory=list)
    not_checked: list[str] = field(default_factory=list)
    devices: int = 0  # that the program could have used, of the kind that it did


def gather(readings: Sequence[Reading], tested: Verdict | None) -> Evidence:
    """`readings` run from before the first trial to after the last. `tested` is from the known-answer tests."""
    evidence = Evidence()
    usable = tested.machine.devices if tested and tested.machine else []
    known = {device.uuid for device in usable} - {None}
    watched = [device for device in (readings[0].devices if readings else []) if not known or device.uuid in known]
    evidence.devices = len(watched) or len(usable)
    for device in watched:
        _add_health(evidence, device, readings)
    if not watched:
        evidence.not_checked.append("ECC counters and temperature, which no device here reports")
    _add_log(evidence, readings, watched)
    if tested and tested.fault:
        _add_failed_test(evidence, tested.fault)
    elif tested and usable and not tested.not_checked:
        evidence.ruled_out.append("a lasting defect that short known-answer tests would show")
    else:
        evidence.not_checked.append("known answers from the device")
    return evidence


def _add_failed_test(evidence: Evidence, fault: Fault) -> None:
    if fault.cause in HARDWARE:
        evidence.faults.insert(0, fault)
    else:  # a driver that hangs or miscompiles does the same
        evidence.hints.append(fault.summary)


def _add_health(evidence: Evidence, device: Device, readings: Sequence[Reading]) -> None:
    def fault(cause: Cause, what: str) -> None:
        evidence.faults.append(
            Fault(cause=cause, summary=f"{device.id} {what}", device=device.bus, device_name=device.name)
        )

    history = [next((d.health for d in reading.devices if d.uuid == device.uuid), None) for reading in readings]
    first, last = device.health or Health(), history[-1]
    if last is None:
        fault(Cause.DEVICE_LOST, "no longer answers")
        return
    if (new := (last.uncorrected or 0) - (first.uncorrected or 0)) > 0:
        fault(Cause.MEMORY_HARDWARE, f"had {counted(new, 'uncorrectable memory error')} while the trials ran")
    elif last.repair_failed or last.repair_pending:
        evidence.hints.append(f"{device.id} has bad memory that it has not replaced")
    elif (new := (last.corrected or 0) - (first.corrected or 0)) > 0:
        evidence.hints.append(f"{device.id} corrected {counted(new, 'memory error')} while the trials ran")
    elif last.ecc and last.uncorrected is not None:
        evidence.ruled_out.append("memory errors that ECC sees: it is on, and counted none")
    else:
        evidence.not_checked.append(f"memory errors, since {device.id} counts none without ECC")
    hottest = max((health.celsius or 0 for health in history if health), default=0)
    if any(health and is_hot(health) for health in history):
        evidence.hints.append(f"{device.id} was at the limit of its cooling or power, at up to {hottest} °C")
    elif hottest:
        evidence.ruled_out.append(f"overheating of {device.id}: at most {hottest} °C when sampled")


def _add_log(evidence: Evidence, readings: Sequence[Reading], watched: list[Device]) -> None:
    if not readings or readings[-1].log_position is None:
        evidence.not_checked.append("the kernel log, which this user may not read")
        return
    others = {device.bus for device in readings[0].devices} - {device.bus for device in watched}
    faults = [entry.fault for entry in readings[-1].logged if str(entry.fault.device).lower() not in others]
    hardware = [fault for fault in faults if fault.cause in HARDWARE]
    evidence.faults += [replace(fault, summary=f"the kernel logged {fault.summary}") for fault in hardware]
    if not hardware:
        evidence.ruled_out.append("a hardware error in the kernel log")

"""`firstfault doctor`: the devices, the drivers and what can be checked here; and whether the hardware is sound."""

from collections.abc import Sequence

from firstfault.hardware import describing
from firstfault.model.cause import Outcome
from firstfault.model.errors import InputError
from firstfault.model.fault import Note, Step
from firstfault.model.machine import Machine
from firstfault.model.units import parse_size
from firstfault.model.verdict import Verdict
from firstfault.workflows.devices.health import take_reading
from firstfault.workflows.devices.inventory import add_known_answers, chosen_devices, inventory, own_checks

_MIB = 1 << 20


def doctor(*, test: bool = False, devices: Sequence[str] = (), memory: str | int | None = None) -> Verdict:
    """List the devices, drivers and libraries, and which checks can run. It changes no setting.

    `test` runs known-answer tests on each device, or on those whose ids are in `devices`, such as `cuda:0`.
    They cover `memory` of each, in bytes or as `"8G"`: by default, a share that other work can spare.
    """
    if (devices or memory is not None) and not test:
        raise InputError("--device and --memory say what to test", fix="add --test")
    size = None if memory is None else parse_size(memory, "--memory") // _MIB * _MIB
    if size == 0:
        raise InputError(f"--memory needs at least 1 MiB, not {memory!r}", fix="give it a unit: --memory 512M")
    log = take_reading(log_after=-1)
    verdict = inventory()
    machine = verdict.machine or Machine()
    machine.checks += own_checks(log.log_position is not None)
    if test:
        add_known_answers(verdict, chosen_devices(machine.devices, devices), size)
    verdict.evidence = [*describing.machine_notes(machine), *verdict.evidence]
    if log.log_position is not None and not log.logged:
        verdict.evidence.append(Note("no device error since the machine started, as far back as it goes", "kernel log"))
    verdict.warnings += describing.log_notes(log.logged)
    if verdict.outcome is Outcome.CLEAN and not test and machine.devices:
        verdict.next_steps.append(Step("Test their memory and arithmetic:", "firstfault doctor --test"))
    return verdict

"""Decide between hardware and software. Hardware needs its own evidence: a race looks just like a flaky device."""

import re
import shlex
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from firstfault.experiments.wording import listed
from firstfault.hardware.evidence import Evidence
from firstfault.model.cause import (
    BAD_VALUES,
    HARDWARE,
    HOST_FAILURES,
    IN_A_KERNEL,
    KERNEL_EXCEPTIONS,
    Action,
    Cause,
    Certainty,
)
from firstfault.model.coverage import RaceCheck
from firstfault.model.fault import Fault, Note, Step
from firstfault.model.label import Label
from firstfault.model.trigger import Blame, Side, Trigger
from firstfault.model.verdict import Verdict

_DEVICE_AXIS = re.compile(r"device|gpu|card|worker|pyopencl_ctx", re.IGNORECASE)
_SEEN_IN_THE_CODE = (Cause.DATA_RACE, Cause.UNINITIALIZED_READ)
# What a flipped bit or a failing device can look like. Nobody suspects the hardware of a refused launch.
_IN_QUESTION = {*_SEEN_IN_THE_CODE, *IN_A_KERNEL, *HARDWARE, *BAD_VALUES, *HOST_FAILURES}


def is_in_question(verdict: Verdict) -> bool:
    return verdict.fault is not None and verdict.fault.cause in _IN_QUESTION


def signs_of_software(verdict: Verdict) -> Iterator[str]:
    cause, trigger = verdict.fault.cause if verdict.fault else None, verdict.trigger or Trigger()
    if verdict.fault and verdict.fault.race:
        yield "nothing in the program orders the two accesses"
    elif cause in _SEEN_IN_THE_CODE:
        yield "a checker found the bug in the kernel's code"
    elif cause in KERNEL_EXCEPTIONS and verdict.reproducer and verdict.reproducer.confirmed:
        yield "the launch fails in the same way when it is replayed alone"
    elif any(note.label == Label.DRIVER and note.certainty is Certainty.CONFIRMED for note in verdict.evidence):
        yield "the same launch is right when it is built in another way, or by another driver"
    for name, cells in trigger.by_parameter.items():
        failing = [cell.values[name] for cell in cells if cell.failures]
        if _DEVICE_AXIS.search(name) and len(failing) > 1 and name not in (trigger.only_when or {}):
            yield f"it fails in the same way where {name} is {listed(failing)}"
    if trigger.after:
        yield "it depends on what ran before"
    if (edge := trigger.threshold) and edge.exact and any(map(_is_power_of_two, (edge.last_good, edge.first_bad))):
        yield "it begins exactly at a power of two"


def assign(verdict: Verdict, evidence: Evidence, cleared: Sequence[str], passed: Sequence[str] = ()) -> None:
    """`cleared` is what the locating steps have ruled out, and `passed` the checks that its launch passed."""
    software, against = list(signs_of_software(verdict)), [fault.summary for fault in evidence.faults]
    blame = Blame(side=Side.UNDECIDED, ruled_out=list(dict.fromkeys([*cleared, *evidence.ruled_out])))
    own = verdict.fault is not None and verdict.fault.cause in HARDWARE
    if own or (against and not software and _is_its_device(verdict, evidence)):
        blame.side, blame.because = Side.HARDWARE, ([verdict.summary] if own else []) + against
        if not own:
            _take_for_the_cause(verdict, evidence.faults[0])
    elif software:
        blame.side, blame.because = Side.SOFTWARE, software
        verdict.warnings += map(Note, against + evidence.hints)
    else:
        blame.because = [f"{text}, but the program may use another" for text in against] + evidence.hints
        blame.because += [f"it fails only where {name} is {listed(values, 'or')}" for name, values in _devices(verdict)]
        blame.deciding_test = deciding = _deciding_test(verdict, passed)
        others = (step for step in verdict.next_steps if not step.command or step.command != deciding.command)
        verdict.next_steps = [*others, deciding]
        verdict.not_checked = list(dict.fromkeys(verdict.not_checked + evidence.not_checked))
    verdict.blame = blame
    verdict.evidence += _notes(blame)


def _is_its_device(verdict: Verdict, evidence: Evidence) -> bool:
    used, broken = verdict.fault.device_name if verdict.fault else None, evidence.faults[0].device_name
    return evidence.devices <= 1 and not (used and broken and used not in broken and broken not in used)


def _take_for_the_cause(verdict: Verdict, fault: Fault) -> None:
    verdict.consequences.insert(0, Note(verdict.summary, log=verdict.fault.log if verdict.fault else None))
    verdict.fault, verdict.summary = replace(fault, certainty=Certainty.INFERRED), fault.summary
    verdict.next_steps.insert(0, Step("Take that device out of service, and test it:", "firstfault doctor --test"))


def _devices(verdict: Verdict) -> list[tuple[str, list[str]]]:
    only_when = (verdict.trigger or Trigger()).only_when or {}
    return [(name, values) for name, values in only_when.items() if _DEVICE_AXIS.search(name)]


def _deciding_test(verdict: Verdict, passed: Sequence[str]) -> Step:
    if _devices(verdict):
        return Step(
            "Try a second device of the same model, with the same driver. If only this one fails, it is the hardware; "
            "if both do, it is the code or the driver."
        )
    if verdict.reproducer and set(RaceCheck).isdisjoint(passed):
        check = shlex.join(["firstfault", "replay", "--check", verdict.reproducer.path])
        return Step("Check the launch for races, which come and go just as a bad device does:", check, Action.REPLAY)
    return Step(
        "Run the same trials on another device or machine of this model (--vary or --cluster can add one). "
        "If it fails there too, it is not the hardware."
    )


def _notes(blame: Blame) -> Iterator[Note]:
    because = "; ".join(blame.because)
    if blame.side is Side.UNDECIDED:
        said = f"{because}, which does not prove it" if because else "nothing points to it"
        yield Note(f"undecided: {said}", "hardware?")
        if blame.ruled_out:
            yield Note("; ".join(blame.ruled_out), "ruled out")
    else:
        answer = "yes" if blame.side is Side.HARDWARE else "no, software"
        yield Note(f"{answer}: {because}", "hardware?", Certainty.INFERRED)


def _is_power_of_two(number: float) -> bool:
    return isinstance(number, int) and number >= 16 and number.bit_count() == 1

"""The check after a device fault, and whether it is the hardware."""

import pytest

from firstfault import diagnose
from firstfault.experiments.findings.blame import assign
from firstfault.hardware.evidence import gather
from firstfault.hardware.reading import Logged, Reading
from firstfault.model.cause import Cause, Outcome
from firstfault.model.fault import Fault, Reproducer
from firstfault.model.machine import Device, Health, Machine
from firstfault.model.trigger import Cell, Trigger
from firstfault.model.verdict import Verdict

DEVICE_FAULT = "echo 'RuntimeError: CUDA error: an illegal memory access was encountered' >&2; exit 1"


def faulty(cause=Cause.WRONG_RESULT, **fields):
    return Verdict(
        outcome=Outcome.FAULT, summary="it is wrong", fault=Fault(cause=cause, summary="it is wrong"), **fields
    )


def gpu(number=0, **health):
    sound = {"ecc": True, "corrected": 7, "uncorrected": 1, "celsius": 50, "slowdown_celsius": 90}
    health = Health(**sound | health)
    return Device(id=f"GPU {number}", name="A", uuid=f"GPU-{number}", bus=f"0000:0{number}:00", health=health)


def xid(cause, number=0):
    return Logged(Fault(cause=cause, summary="an Xid", device=f"0000:0{number}:00"), 0, 1)


def blamed(verdict, after, *, before=None, logged=(), visible=None, cleared=(), test_fault=None):
    before = before or [gpu()]
    readings = [Reading(devices=before), Reading(devices=after, logged=list(logged), log_position=1)]
    tested = Verdict(outcome=Outcome.CLEAN, summary="", machine=Machine(devices=visible or before), fault=test_fault)
    assign(verdict, gather(readings, tested), cleared, cleared)
    return verdict


def test_the_trials_stop_when_the_device_no_longer_answers(program, known_answers):
    known_answers.verdict = faulty(Cause.DEVICE_HANG)
    verdict = diagnose(program(DEVICE_FAULT), trials=20)
    assert (verdict.fault.cause, verdict.trigger.trials) == ("illegal-address", 1)
    assert "device" in verdict.trigger.stopped
    assert "doctor --test" in verdict.next_steps[0].command


@pytest.mark.parametrize(("body", "checked"), [(DEVICE_FAULT, True), ("exit 1", False)])
def test_only_a_device_fault_has_the_device_checked(program, known_answers, body, checked):
    assert diagnose(program(body), trials=5).trigger.trials == 5
    assert bool(known_answers.calls) == checked


@pytest.mark.parametrize(
    ("after", "more", "cause"),
    [
        ([gpu(uncorrected=2)], {}, "memory-hardware"),
        ([], {}, "device-lost"),
        ([gpu()], {"logged": [xid(Cause.INTERCONNECT)]}, "interconnect"),
        ([gpu()], {"test_fault": Fault(cause=Cause.MEMORY_HARDWARE, summary="bit 3")}, "memory-hardware"),
    ],
)
def test_hardware_is_blamed_on_its_own_evidence(after, more, cause):
    verdict = blamed(faulty(), after, **more)
    assert (verdict.blame.side, verdict.fault.cause, verdict.fault.certainty) == ("hardware", cause, "inferred")
    assert verdict.consequences[0].text == "it is wrong"


@pytest.mark.parametrize(
    ("after", "more"),
    [
        ([gpu()], {}),  # its one uncorrected error is from before the trials
        ([gpu(corrected=9)], {}),
        ([gpu(celsius=89)], {}),
        ([gpu(ecc=False, corrected=None, uncorrected=None)], {}),
        ([gpu()], {"logged": [xid(Cause.ILLEGAL_ADDRESS)]}),
        ([gpu(), gpu(1, uncorrected=5)], {"before": [gpu(), gpu(1)]}),
        ([gpu(), gpu(1)], {"before": [gpu(), gpu(1)], "visible": [gpu()], "logged": [xid(Cause.DEVICE_LOST, 1)]}),
    ],
)
def test_anything_less_leaves_it_undecided(after, more):
    verdict = blamed(faulty(), after, **more)
    assert (verdict.blame.side, verdict.fault.cause) == ("undecided", "wrong-result")
    assert verdict.next_steps[0] == verdict.blame.deciding_test


def test_without_ecc_memory_errors_are_not_ruled_out():
    assert any("ECC" in text for text in blamed(faulty(), [gpu()]).blame.ruled_out)
    verdict = blamed(faulty(), [gpu(ecc=False, corrected=None, uncorrected=None)])
    assert not any("ECC" in text for text in verdict.blame.ruled_out)
    assert any("ECC" in text for text in verdict.not_checked)


def test_races_are_checked_before_another_device_is_tried():
    capsule = {"reproducer": Reproducer("my capsule")}
    assert blamed(faulty(**capsule), [gpu()]).blame.deciding_test.command == "firstfault replay --check 'my capsule'"
    assert "another device" in blamed(faulty(**capsule), [gpu()], cleared=["races"]).blame.deciding_test.text


def test_a_race_is_software_even_on_a_hot_device():
    verdict = blamed(faulty(Cause.DATA_RACE), [gpu(celsius=95)])
    assert (verdict.blame.side, verdict.fault.cause) == ("software", "data-race")
    assert "95 °C" in verdict.warnings[0].text


def test_the_same_failure_on_two_devices_is_software():
    cells = [Cell(values={"device": name}, trials=20, failures=3, interval=(0, 1)) for name in "01"]
    assert blamed(faulty(trigger=Trigger(by_parameter={"device": cells})), [gpu()]).blame.side == "software"

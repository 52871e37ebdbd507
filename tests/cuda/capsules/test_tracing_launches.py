"""`run --trace` on CUDA, against a driver whose kernels run on the host."""

from pathlib import Path

import pytest

import firstfault
from firstfault.capsules.format import open_capsule
from firstfault.model.cause import Outcome
from firstfault.model.label import Label

MESSAGES = """
    {}
    message, text, x = filled([5] * N, "i"), filled([0] * N, "i"), filled([0] * N)
    for number in range(100):
        launch("rare", text, message)
        cuda.cuMemsetD8_v2(c_uint64(x), 0, c_uint64(4 * N))
        {}
        launch("set_stride", n=int(number == 70))  # a variable of the module is an input too
    wait()
"""
FAULTY = MESSAGES.format('os.environ["FAKE_EARLIER_STATE"] = "1"', "pass")


@pytest.fixture(autouse=True)
def pinned_memory(monkeypatch):
    monkeypatch.setenv("FAKE_PINNED_MEMORY", "1")


def test_the_wrong_launch_is_named_and_rounding_is_not(program):
    fault = firstfault.run(program(FAULTY), trace=True).fault
    assert (fault.kernel[:4], fault.launch.number, fault.launched_from.line) == ("rare", 2 * 57 + 1, 5)
    twin = firstfault.run(program(MESSAGES.format("pass", 'number % 2 or launch("jitter", x)')), trace=True)
    assert (twin.outcome, twin.warnings) == (Outcome.CLEAN, [])
    assert firstfault.compare(twin, exact=True).outcome is not Outcome.CLEAN


def test_what_a_launch_reaches_through_a_pointer_is_left_out(program):
    source = """
        indices, x = filled([0] * N, "i"), filled([0] * N)
        table = filled([indices], "Q")
        for number in range(20):
            ctypes.c_int.from_address(indices).value = int(number == 15)
            cuda.cuMemsetD8_v2(c_uint64(x), 0, c_uint64(4 * N))
            launch("chase", x, table)
    """
    verdict = firstfault.run(program(source), trace=True)
    assert verdict.outcome is Outcome.CLEAN
    assert any("chase" in line for line in verdict.not_checked)


def test_diagnose_captures_the_launch_and_finds_it_right_alone(located):
    verdict = located(FAULTY)
    assert (verdict.fault.launch.number, verdict.reproducer.confirmed) == (2 * 57 + 1, False)
    assert open_capsule(Path(verdict.reproducer.path)).launch == 2 * 57 + 1
    assert "right" in next(note.text for note in verdict.evidence if note.label == Label.ALONE)

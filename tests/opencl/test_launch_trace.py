"""`run --trace` and `compare` on an OpenCL program that gets one message in a hundred wrong."""

import sys
from pathlib import Path

import pytest

import firstfault
from firstfault.model.cause import Cause, Certainty, Outcome
from firstfault.model.divergence import Reason

MESSAGES = Path(__file__).with_name("messages.py")
LINE = next(number for number, line in enumerate(MESSAGES.read_text().splitlines(), 1) if line.endswith("@decrypt"))
WRONG_LAUNCH = 4 * 57 + 2


@pytest.fixture
def traced(watched):
    def run(which, fault, **settings):
        verdict, output = watched([sys.executable, MESSAGES, which, fault], trace=True, **settings)
        assert output == f"{int(fault != 'none')} wrong\n"
        return verdict

    return run


@pytest.mark.parametrize(("which", "certainty"), [("same", Certainty.OBSERVED), ("fresh", Certainty.INFERRED)])
def test_one_run_shows_the_launch_with_equal_inputs_and_another_output(traced, which, certainty):
    verdict = traced(which, "local")
    for fault in (verdict.fault, firstfault.compare(verdict).fault):
        assert (fault.cause, fault.kernel, fault.certainty) == (Cause.WRONG_RESULT, "decrypt", certainty)
        assert (fault.launch.number, fault.launched_from.line) == (WRONG_LAUNCH, LINE)
    twin = traced(which, "none")
    assert (twin.outcome, firstfault.compare(twin).outcome) == (Outcome.CLEAN, Outcome.CLEAN)


def test_guards_and_a_trace_work_together(traced):
    assert traced("few", "local", guard=True).fault.launch.number == WRONG_LAUNCH


def test_two_runs_tell_another_output_from_another_input(traced):
    good, wrong, other_key = (traced("distinct", fault) for fault in ("none", "local", "key"))
    assert wrong.outcome is Outcome.CLEAN  # no message comes twice
    for run, reason in ((wrong, Reason.RESULT), (other_key, Reason.INPUT)):
        verdict = firstfault.compare(good, run)
        assert (verdict.divergence.reason, verdict.fault.launch.number) == (reason, WRONG_LAUNCH)
    same = firstfault.compare(good, traced("distinct", "none"))
    assert (same.outcome, same.divergence.identical) == (Outcome.CLEAN, 400)


@pytest.mark.parametrize("twin", [(), ("innocent",)])
def test_a_launch_that_overtakes_the_writer_of_its_input_is_a_race(watched, twin):
    verdict, _ = watched("overtakes", *twin, trace=True)
    found = verdict.fault and (verdict.fault.cause, verdict.fault.kernel)
    assert (found, verdict.warnings) == (None if twin else (Cause.DATA_RACE, "add"), [])

"""What plain `run` sees of training, and `diagnose`'s second run."""

import sys

import pytest

from firstfault.model.cause import Cause, Outcome
from firstfault.workflows.diagnosis import trace_nan
from torch_server import PROGRAMS, line_of


@pytest.mark.parametrize(
    ("name", "step", "words"),
    [
        ("entropy", 3, "the loss was NaN at step 3"),
        ("distance", 2, "parameter 0.weight became NaN at step 2"),
        ("every_step_skipped", 0, "GradScaler skipped every step"),
        ("diverges", 5, "training diverged from step 0"),
        ("second_optimizer", 5, "at step 5"),
        ("compiled", 3, "the loss was NaN at step 3"),
        ("two_ranks", 2, "became NaN at step 2"),
    ],
)
def test_the_step_is_named(server, name, step, words):
    ran = server.run(f"faults.{name}")
    assert (ran.fault.cause, ran.fault.step, ran.fault.rank, ran.fault.operator) == (Cause.NON_FINITE, step, None, None)
    assert words in ran.verdict.summary
    assert any(step.action == "diagnose" and step.command for step in ran.verdict.next_steps)


@pytest.mark.parametrize("name", ["finds_its_scale", "transformer", "unusual_tensors", "closure", "compiled_step"])
def test_healthy_training_is_left_as_it_is(server, name):
    watched = server.run(f"healthy.{name}")
    assert (watched.verdict.outcome, watched.verdict.warnings) == (Outcome.CLEAN, []), watched.output
    assert watched.output.splitlines()[-1] == server.run(f"healthy.{name}", watched=False).output.splitlines()[-1]


@pytest.mark.parametrize(
    ("name", "runs"),
    [("no_labels", 1), ("compiled", 1), ("every_step_skipped", 1), ("old_damage", 2)],
)
def test_a_second_run_traces_near_the_step_or_else_from_the_start(server, monkeypatch, name, runs):
    verdict, said = _traced_again(server, monkeypatch, f"faults.{name}", bad_again=True)
    assert (verdict.fault.source.line, len(said)) == (line_of(f"faults.{name}"), runs)


def test_a_fault_that_does_not_recur_keeps_its_first_verdict(server, monkeypatch):
    verdict, _ = _traced_again(server, monkeypatch, "faults.entropy", bad_again=False)
    assert (verdict.fault.step, verdict.fault.operator) == (3, None)
    assert "which operator made the value" in verdict.not_checked[-1]


def _traced_again(server, monkeypatch, program, bad_again):
    def watch(name, settings, timeout):
        return server.run(program, bad_again, numerics=settings.numerics, variables=settings.variables).verdict

    first, said = server.run(program).verdict, []
    assert trace_nan.can_trace(first)
    return trace_nan.trace_step(first, watch, budget=300, say=said.append), said


def test_the_command_line_reaches_a_program_that_imports_torch_itself(server, cli):
    code = "import importlib.util as u; u.find_spec('torch'); import faults; faults.two_infinities(True)"
    done = cli("run", "--numerics", "--", sys.executable, "-c", code, env={"PYTHONPATH": str(PROGRAMS)})
    assert done.returncode == 1
    assert "fault[non-finite]: aten.pow overflowed float16, and it reached the output" in done.stderr
    assert f"faults.py:{line_of('faults.two_infinities')}" in done.stderr

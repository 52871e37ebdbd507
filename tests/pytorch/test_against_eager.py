"""`run --against eager`."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from firstfault.capsules.format import open_capsule
from firstfault.model.cause import Cause, Certainty, Outcome
from torch_server import PROGRAMS, line_of

PLANTED = [
    ("wrong_forward", "torch.sigmoid", "forward", "model.0"),
    ("wrong_with_dropout", "torch.sigmoid", "forward", "0"),
    ("makes_nan", "torch.sigmoid", "forward", "0"),
    ("loses_a_write", "Tensor.add_", "forward", None),
    ("skips_a_cast", "sub", "forward", None),
]


@pytest.mark.parametrize(("name", "operator", "phase", "module"), PLANTED, ids=[row[0] for row in PLANTED])
def test_a_wrong_region_is_narrowed_to_its_line(server, name, operator, phase, module):
    ran = server.run(f"compiled.{name}", against="eager")
    fault = ran.fault
    assert any(note.label == "why" for note in ran.verdict.evidence) == (name == "skips_a_cast")
    assert (fault.cause, fault.certainty) == (Cause.WRONG_RESULT, Certainty.CONFIRMED)
    assert (fault.operator, fault.phase, fault.module) == (operator, phase, module)
    assert fault.source.line == line_of(f"compiled.{name}")
    twin = server.run(f"compiled.{name}", bad=False, against="eager").verdict
    assert twin.outcome is Outcome.CLEAN, twin.summary


def test_a_wrong_gradient_leaves_a_capsule_that_fails_with_only_torch(server):
    ran = server.run("compiled.wrong_backward", against="eager")
    assert (ran.fault.phase, ran.fault.step, ran.fault.operator) == ("backward", 0, "torch.sigmoid")
    assert ran.fault.source.line == line_of("compiled.wrong_backward")
    assert ran.verdict.comparison.how == "scale"
    assert ran.output == server.run("compiled.wrong_backward", watched=False).output
    folder = Path(ran.verdict.reproducer.path)
    assert open_capsule(folder).fault.operator == "torch.sigmoid"
    replay = [sys.executable, folder / "replay.py", "compiled:steep_backend"]
    again = subprocess.run(replay, capture_output=True, text=True, env=os.environ | {"PYTHONPATH": str(PROGRAMS)})
    assert (again.returncode, again.stdout.split(":")[0]) == (1, "gradient 0"), again.stderr
    assert server.run("compiled.wrong_backward", bad=False, against="eager").verdict.outcome is Outcome.CLEAN


def test_a_compiled_optimizer_is_checked_on_copies_of_its_parameters(server):
    assert server.run("compiled.wrong_optimizer", against="eager").fault.operator == "Tensor.sqrt"
    assert server.run("compiled.wrong_optimizer", bad=False, against="eager").verdict.outcome is Outcome.CLEAN


def test_an_error_that_does_not_repeat_blames_no_operator(server):
    ran = server.run("compiled.wrong_once", against="eager")
    assert (ran.fault.step, ran.fault.operator, ran.fault.certainty) == (1, None, Certainty.OBSERVED)
    assert not ran.verdict.reproducer.confirmed


def test_a_healthy_program_is_clean_and_keeps_its_results_and_random_state(server):
    checked = server.run("compiled.awkward", against="eager")
    assert checked.verdict.outcome is Outcome.CLEAN, checked.verdict
    assert any("random" in line for line in checked.verdict.not_checked)
    assert checked.output == server.run("compiled.awkward", watched=False).output


def test_a_program_that_compiles_nothing_is_not_called_clean(server):
    assert server.run("compiled.never_compiled", against="eager").verdict.outcome is Outcome.INCONCLUSIVE

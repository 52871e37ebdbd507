"""`run --against eager` with Inductor and CUDA graphs."""

import sys
from pathlib import Path

import pytest

import firstfault

PROGRAM = Path(__file__).with_name("programs") / "inductor.py"


@pytest.fixture(autouse=True)
def needs_a_gpu():
    if not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("needs a GPU")


def test_a_skipped_cast_is_narrowed_to_its_line():
    verdict = firstfault.run([sys.executable, PROGRAM, "residual"], against="eager")
    assert (verdict.fault.source.text, verdict.reproducer.confirmed) == ("return x - rounded", True)


@pytest.mark.parametrize("name", ["trains", "samples"])
def test_healthy_programs_keep_their_results_under_cuda_graphs(name, capfd):
    assert firstfault.run([sys.executable, PROGRAM, name], against="eager").outcome == "clean"
    checked = capfd.readouterr().out
    firstfault.run([sys.executable, PROGRAM, name])
    assert checked.strip() and capfd.readouterr().out == checked

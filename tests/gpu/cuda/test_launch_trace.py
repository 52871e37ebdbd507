"""`run --trace`, `compare` and `diagnose` on a CUDA program that gets one message in a hundred wrong."""

import json

import pytest

import firstfault
from firstfault.model.cause import Outcome
from firstfault.model.divergence import Reason

WRONG_LAUNCH = 7 * 57 + 2


def needs_the_fault(verdict):
    if verdict["output"] != "1 wrong\n":
        pytest.skip("another process had the GPU between two launches, and so cleared its shared memory")


@pytest.mark.parametrize("which", ["same", "few"])
def test_one_run_shows_the_wrong_launch(watch, which):
    verdict = watch("messages.cu", which, "local", options=["--trace"])
    needs_the_fault(verdict)
    assert (verdict["fault"]["kernel"][:7], verdict["fault"]["launch"]["number"]) == ("decrypt", WRONG_LAUNCH)
    assert watch("messages.cu", which, "none", options=["--trace"])["outcome"] == "clean"


def test_two_runs_show_it_when_no_message_repeats(watch):
    runs = [watch("messages.cu", "distinct", fault, options=["--trace"]) for fault in ("none", "none", "local")]
    needs_the_fault(runs[-1])
    good, again, wrong = (run["run_folder"] for run in runs)
    verdict = firstfault.compare(good, wrong)
    assert (verdict.divergence.reason, verdict.fault.launch.number) == (Reason.RESULT, WRONG_LAUNCH)
    assert firstfault.compare(good, again).outcome is Outcome.CLEAN


def test_diagnose_captures_it(cli, program, tmp_path):
    done = cli("diagnose", "--trials", "0", "--json", "verdict.json", "--", *program("messages.cu"), "few", "local")
    verdict = json.loads((tmp_path / "verdict.json").read_text())
    assert verdict["fault"]["launch"]["number"] == WRONG_LAUNCH, done.stdout
    assert verdict["reproducer"]

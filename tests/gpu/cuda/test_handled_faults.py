"""A program sees its kernel's fault as it does alone, and the verdict still has the dump's line."""

import subprocess

import pytest

KERNELS = {"read": "read_far", "store": "store_far", "askew": "read_askew", "assert": "check", "trap": "stop"}
SCENARIOS = [(fault, "later") for fault in (*KERNELS, "none")]
SCENARIOS += [("store", wait) for wait in ("stream", "device", "copy", "event", "poll")] + [("assert", "copy")]


@pytest.mark.parametrize(("fault", "wait"), SCENARIOS)
def test_the_program_gets_its_usual_error_and_later_work_does_not_run(watch, program, fault, wait):
    alone = subprocess.run([*program("handled.cu"), fault, wait], capture_output=True, text=True)
    verdict = watch("handled.cu", fault, wait)
    assert (verdict["exit_status"], verdict["output"]) == (alone.returncode, alone.stdout)
    if fault == "none":
        assert verdict["outcome"] == "clean"
    else:
        assert verdict["fault"]["kernel"].startswith(KERNELS[fault])
        assert verdict["fault"]["source"]["file"].endswith("handled.cu")

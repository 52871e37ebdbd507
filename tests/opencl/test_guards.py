"""`run --guard` on PoCL: with its guard pages, and with the guard zones that a GPU gets."""

import sys
from pathlib import Path

import pytest

import firstfault

SCENARIOS = Path(__file__).with_name("scenarios.py")


@pytest.fixture(params=[{}, {"FIRSTFAULT_OPENCL_ZONES": "1"}], ids=["pages", "zones"])
def guarded(request, watched):
    return lambda *words, **settings: watched(*words, guard=True, variables=request.param, **settings)


def test_a_correct_program_behaves_as_before(watched, guarded):
    verdict, output = guarded("overrun,stray_read,awkward,fresh", "innocent")
    assert verdict.outcome == "clean"
    assert "with guards" in verdict.summary
    assert output == watched("awkward")[1] + "[-1 -1]\n"


def test_an_overrun_gives_its_launch_argument_offset_and_reach(guarded):
    verdict, _ = guarded("overrun")
    fault = verdict.fault
    assert (fault.cause, fault.kernel, fault.launch.number) == ("illegal-address", "put", 2)
    assert (fault.buffer.name, fault.buffer.size, fault.buffer.offset, fault.buffer.reach) == ("out", 4000, 4000, 4)
    assert fault.buffer.allocated_from.file.endswith("scenarios.py")
    assert (verdict.exit_status, verdict.consequences) == (0, [])


def test_a_long_overrun_is_measured_and_an_underrun_survives_a_sudden_exit(guarded):
    verdict, _ = guarded("long_overrun,underrun")
    assert (verdict.fault.buffer.offset, verdict.fault.buffer.reach) == (4000, 2000)
    assert [note.text for note in verdict.consequences] == ["put wrote before the start of out"]


def test_concurrent_launches_share_the_blame(guarded):
    fault = guarded("two_queues")[0].fault
    assert (fault.kernel, fault.buffer.name, fault.buffer.offset) == (None, "out", fault.buffer.size)
    assert {"put", "add", "wrote"} <= set(fault.summary.split())


def test_the_one_guarded_kernel_is_not_blamed_for_anothers_overrun(guarded):
    verdict, _ = guarded("long_overrun,overrun", guard_only="add")
    assert verdict.outcome == "clean"
    assert "(1 with guards)" in verdict.summary


def test_a_guard_page_catches_a_read(watched):
    verdict, _ = watched("stray_read", guard_only="get")
    fault = verdict.fault
    assert (fault.kernel, fault.buffer.name, fault.buffer.offset, verdict.exit_status) == ("get", "in", 4120, 0)
    assert "read" in fault.summary.split()


def test_the_hosts_overrun_is_not_blamed_on_the_next_kernel(watched):
    fault = watched("host_overrun", guard=True)[0].fault
    assert (fault.kernel, fault.buffer.offset) == (None, 4000)
    assert fault.summary.startswith("host code")


def test_what_cannot_be_guarded_runs_and_is_listed(watched):
    verdict, _ = watched("own_memory", guard=True)
    assert verdict.outcome == "clean"
    assert any("CL_MEM_USE_HOST_PTR" in each for each in verdict.not_checked)
    assert [note.text for note in verdict.warnings] == ["no OpenCL launch had a buffer that could be guarded"]


def test_trials_with_guards_advise_nothing_in_their_scratch_folders():
    verdict = firstfault.diagnose([sys.executable, SCENARIOS, "overrun"], trials=1)
    assert verdict.trigger.failures == 1
    assert [step.command.split()[1] for step in verdict.next_steps if step.command] == ["replay"]

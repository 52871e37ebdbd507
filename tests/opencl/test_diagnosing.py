"""`diagnose` on PoCL and Oclgrind: which launch is blamed, and what counts as shown."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import firstfault
from firstfault import _native
from firstfault.capsules.format import open_capsule
from firstfault.capsules.request import Mode, Request
from firstfault.capsules.taken import taken_in
from firstfault.platforms.opencl.replay import checking, oclgrind
from firstfault.workflows.replay.pack import pack

pytestmark = pytest.mark.skipif(not oclgrind.find_library(), reason="needs Oclgrind")
PROGRAM = [sys.executable, str(Path(__file__).with_name("kernels.py"))]


def diagnosed(*words):
    return firstfault.diagnose([*PROGRAM, *words], trials=0, budget=1200)


def notes(verdict):
    return {note.label: note.text for note in verdict.evidence}


@pytest.fixture
def checked(watched, tmp_path):
    """Checks the one launch of a program."""

    def check(*words):
        verdict, _ = watched([*PROGRAM, *words], guard=True, variables=Request(mode=Mode.SAMPLE).variables())
        (taken,) = taken_in(Path(verdict.run_folder))
        return checking.check(pack(taken, tmp_path / "-".join(words)), None, tmp_path, 300)

    return check


def test_a_quiet_overrun_wins_over_the_crash_that_follows():
    verdict = diagnosed("overrun_then_crash")
    assert (verdict.fault.kernel, verdict.reproducer.confirmed) == ("clear", True)
    assert "pick" in verdict.consequences[0].text
    assert diagnosed("overrun_then_crash", "innocent").fault.kernel == "pick"


def test_a_saved_runs_guards_are_kept():
    firstfault.run([*PROGRAM, "overrun_then_crash"], guard=True, out="saved")
    verdict = firstfault.diagnose(from_run="saved", trials=0, out="work")
    assert (verdict.fault.kernel, verdict.warnings) == ("clear", [])
    assert [path.name for path in Path("work/look-1").glob("run-*")] == ["run-1"]


def test_pytest_with_no_trials_is_located_like_any_program():
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--noconftest", PROGRAM[1]]
    assert firstfault.diagnose(command, trials=0).fault.kernel == "clear"


def test_a_race_is_the_fault_only_if_it_spoiled_what_the_crash_depends_on():
    verdict = diagnosed("race_then_crash")
    assert (verdict.fault.cause, verdict.fault.kernel) == ("data-race", "mirror")
    assert open_capsule(Path(verdict.reproducer.path)).kernel == "mirror"
    twin = diagnosed("race_then_crash", "innocent")
    assert (twin.fault.cause, twin.fault.kernel) == ("illegal-address", "pick")


def test_a_divergent_barrier_is_the_cause_of_its_overrun():
    fault = diagnosed("divergent").fault
    assert (fault.cause, fault.source.line) == ("data-race", 19)


def test_later_launches_of_one_shape_are_checked_and_counted():
    fault = diagnosed("rare").fault
    assert (fault.cause, fault.launch.number) == ("illegal-address", 6)
    twin = diagnosed("rare", "innocent")
    assert (twin.outcome, notes(twin)["sampled"].split(" passed")[0]) == ("clean", "12 of 12 launches (100%)")


@pytest.mark.parametrize(
    ("program", "cause"),
    [
        ("lost_update", "data-race"),
        ("stale_local", "uninitialized-read"),
        ("unset_private", "uninitialized-read"),
        ("masked_read", "uninitialized-read"),
    ],
)
def test_a_report_counts_where_it_changes_the_result(checked, program, cause):
    assert checked(program).events[0].fault.cause == cause
    assert checked(program, "innocent").events == []


def test_a_race_that_changes_nothing_is_a_lead_when_the_program_fails_and_else_a_warning():
    failed = diagnosed("harmless_race")
    (step,) = [step for step in failed.next_steps if "discard" in step.text]
    assert (failed.fault, open_capsule(Path(step.command.split()[-1])).kernel) == (None, "discard")
    assert "race" not in notes(failed)["sampled"]
    passed = diagnosed("harmless_race", "innocent")
    assert (passed.outcome, len(passed.warnings), "lead" in notes(passed)) == ("clean", 1, False)


def test_a_result_that_differs_from_the_simulators_blames_the_driver_with_a_capsule_that_checks_itself():
    verdict = diagnosed("miscompiled")
    assert (verdict.fault.cause, verdict.fault.kernel, verdict.comparison.first) == ("wrong-result", "by_driver", [5])
    assert verdict.fault.certainty == "inferred"  # no other build got it right
    capsule = verdict.reproducer.path
    environment = os.environ | {"LD_PRELOAD": str(_native.library("libfirstfault.so"))}
    done = subprocess.run([sys.executable, f"{capsule}/replay.py"], env=environment, capture_output=True, text=True)
    assert (done.returncode, "[5] is 16, and should be 15" in done.stdout) == (1, True)
    assert firstfault.replay(capsule).reproducer.confirmed
    assert firstfault.replay(capsule, devices=["oclgrind"]).outcome == "clean"
    assert "driver" in notes(firstfault.replay(capsule, devices=["oclgrind", "portable"]))


def test_rounding_that_a_kernel_amplifies_is_not_the_drivers_fault(checked):
    assert checked("miscompiled", "innocent").events == []
    found = checked("chaotic")
    assert (found.events, len(found.not_checked)) == ([], 1)


def test_a_far_access_blames_no_buffer_and_a_near_one_does(watched):
    far, near = (watched([*PROGRAM, "far", *twin], guard=True)[0].fault for twin in ([], ["innocent"]))
    assert (far.kernel, far.buffer, near.buffer.name) == ("pick", None, "table")


def test_run_with_capture_keeps_the_first_launch_if_none_faults():
    verdict = firstfault.run([*PROGRAM, "rare", "innocent"], capture="limb")
    capsule = open_capsule(Path(verdict.reproducer.path))
    assert (verdict.outcome, capsule.launch, capsule.fault, verdict.reproducer.confirmed) == ("clean", 1, None, False)

"""What counts as a failure, and how often it happens."""

import re
import time
from pathlib import Path

import pytest

from firstfault import diagnose
from firstfault.model.errors import InputError
from watching import eventually, is_gone


def test_the_rate_has_an_exact_interval(program):
    verdict = diagnose(program('[ $((run % 4)) != 0 ] || { echo "sum $run is wrong" >&2; exit 3; }'), trials=40)
    assert (verdict.outcome, verdict.exit_status) == ("fault", 3)
    assert "is wrong" in verdict.summary
    assert (verdict.trigger.failures, verdict.trigger.trials, verdict.trigger.rate) == (10, 40, 0.25)
    assert verdict.trigger.interval == pytest.approx((0.1269, 0.4120), abs=1e-4)
    assert "is wrong" in Path(verdict.fault.log.file).read_text()
    assert verdict.blame is None  # it used no device
    assert Path("kept/runs").read_text() == "41\n"  # the closer look ran once


def test_with_no_failure_it_stops_at_29_and_says_what_is_ruled_out():
    verdict = diagnose(["true"])
    assert (verdict.outcome, verdict.trigger.trials) == ("clean", 29)
    assert verdict.trigger.interval == pytest.approx((0, 0.098), abs=1e-3)
    assert "9.8%" in verdict.summary


def test_a_failure_in_the_watched_run_alone_is_not_lost(program):
    verdict = diagnose(program("[ $run != 1 ]"), trials=9)
    assert (verdict.outcome, verdict.trigger.failures, verdict.trigger.trials) == ("fault", 1, 10)


def test_a_time_out_in_the_watched_run_alone_is_not_lost(program, with_a_time_limit):
    def check(seconds):
        verdict = diagnose(program("[ $run != 1 ] || sleep 600"), trials=3, timeout=seconds)
        assert (verdict.fault.code, verdict.trigger.failures, verdict.trigger.trials) == ("time-out", 1, 4)

    with_a_time_limit(check)


def test_with_no_trials_the_watched_run_decides():
    assert diagnose(["true"], trials=0).outcome == "clean"


def test_two_bugs_are_counted_apart(program):
    body = """
    case $((run % 6)) in
        0|2) echo "RuntimeError: CUDA error: an illegal memory access was encountered" >&2; exit 1;;
        3) kill -SEGV $$;;
    esac"""
    verdict = diagnose(program(body), trials=30)
    assert [(kind.cause, kind.trials) for kind in verdict.trigger.kinds] == [("illegal-address", 10), ("host-crash", 5)]
    assert verdict.trigger.failures == 10


def test_a_time_out_is_a_failure_and_ends_the_whole_group(program, with_a_time_limit):
    def check(seconds):
        verdict = diagnose(
            program("[ $run != 3 ] || { sleep 600 & echo $! > kept/child; wait; }"), trials=3, timeout=seconds
        )
        assert (verdict.fault.code, verdict.trigger.failures) == ("time-out", 1)
        eventually(lambda: is_gone(int(Path("kept/child").read_text())))

    with_a_time_limit(check)


def test_the_budget_ends_the_work_without_a_claim(program):
    began = time.monotonic()
    verdict = diagnose(program("sleep 600"), budget=1)
    assert verdict.outcome == "inconclusive"
    assert "--resume" in verdict.next_steps[0].command
    assert time.monotonic() - began < 240


def test_trials_run_one_at_a_time_unless_jobs_are_given(program):
    assert diagnose(program("mkdir kept/busy && sleep 0.02 && rmdir kept/busy"), trials=6).outcome == "clean"
    # Each waits until it has seen another beside it.
    meeting = program(
        '[ $run = 1 ] || { touch kept/at.$$; until [ "$(ls kept/at.* | wc -l)" -ge 2 ]; do sleep 0.01; done; }'
    )
    Path("kept/runs").unlink()
    assert diagnose(meeting, trials=2, jobs=2, timeout=60).outcome == "clean"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"trials": -1}, "--trials"),
        ({"timeout": float("nan")}, "--timeout"),
        ({"jobs": 0}, "--jobs"),
        ({"jobs": 2, "reset": "true"}, "disturb"),
        ({"output": "out.npy"}, "--reference"),
        ({"reference": " "}, "empty"),
        ({"vary": ["n"]}, "cannot read"),
        ({"vary": ["n=1..x"]}, "range"),
        ({"vary": ["a=1,2", "a=3"]}, "twice"),
        ({"vary": [f"p{number}=a,b" for number in range(11)]}, "limit"),
        ({"sequence": "missing.txt"}, "cannot read"),
        ({"resume": True}, "nothing to resume"),
    ],
)
def test_bad_usage_is_refused_before_anything_runs(program, options, message):
    with pytest.raises(InputError, match=message):
        diagnose(program("true"), **options)
    assert not Path("kept/runs").exists()


@pytest.mark.parametrize("vary", [[], ["n=1,2"]])
def test_a_missing_program_leaves_the_folder_free_for_the_next_try(vary):
    with pytest.raises(InputError, match="cannot run no-such-program"):
        diagnose(["no-such-program"], vary=vary, out="saved")
    assert diagnose(["true"], trials=1, out="saved").outcome == "clean"


def test_a_silent_crash_has_a_next_step():
    assert "gdb" in diagnose(["sh", "-c", "kill -SEGV $$"], trials=2).next_steps[0].text


def test_a_reference_given_as_a_list_is_refused():
    with pytest.raises(InputError, match="each one string"):
        diagnose(["true"], reference=["true"])


@pytest.mark.parametrize(("passes", "drifts"), [("$run -lt 9", True), ("$((run % 3)) = 0", False)])
def test_failures_that_never_stop_once_begun_are_drift(program, passes, drifts):
    verdict = diagnose(program(f"test {passes}"), trials=20)
    counts = [re.findall(r"\d+|passed|failed", note.text) for note in verdict.evidence if note.label == "drift"]
    assert counts == ([["7", "passed", "13", "failed"]] if drifts else [])


@pytest.mark.parametrize(("command", "warned"), [(["mkdir", "kept/once"], True), (["false"], False)])
def test_a_pass_of_only_the_watched_run_is_told(command, warned):
    assert any("the watched run passed" in note.text for note in diagnose(command, trials=6).warnings) == warned


@pytest.mark.parametrize(
    ("script", "outcome", "failures"),
    [
        ("python -c '1 / 0' | tee log", "fault", 2),
        ("echo Test FAILED", "fault", 2),
        ("cp /bin/false app; ./app | tee log", "inconclusive", 0),
        ("cp /bin/true app; ./app | tee log", "clean", 0),
    ],
)
def test_a_failure_that_exits_0_is_no_pass(script, outcome, failures):
    verdict = diagnose(["sh", "-c", script], trials=2)
    assert (verdict.outcome, verdict.trigger.failures, verdict.trigger.trials) == (outcome, failures, 2)

from pathlib import Path

import pytest

from firstfault import diagnose

RIGHT = "printf '1.5\\n2.5\\n3.5\\n'"


def test_a_wrong_result_with_status_0_is_a_failure(program):
    command = program(f"if [ $((run % 5)) = 0 ]; then printf '1.5\\n9.5\\n3.5\\n'; else {RIGHT}; fi")
    verdict = diagnose(command, reference=RIGHT, trials=10)
    assert (verdict.fault.cause, verdict.trigger.failures, verdict.comparison.first) == ("wrong-result", 2, [1])
    assert verdict.trigger.cells[0].speed_up is None
    assert (verdict.blame.side, verdict.blame.because) == ("undecided", [])


def test_rounding_is_no_failure_and_the_times_are_shown():
    verdict = diagnose(["echo", "0.30000001"], reference="echo 0.30000002", trials=3)
    assert verdict.outcome == "clean"
    assert verdict.trigger.cells[0].speed_up > 0


def test_a_tolerance_can_be_given():
    assert diagnose(["echo", "1.01"], reference="echo 1.00000", trials=1, rtol=0.1).outcome == "clean"
    assert diagnose(["echo", "1.01"], reference="echo 1.00000", trials=1, rtol=0.001).outcome == "fault"


@pytest.mark.parametrize(
    "reference",
    ["echo 1.5; exit 1", "echo 1.5; kill -KILL $$", "printf '1.5\\n2.5\\n'", "true", "no-such-program", "echo $$"],
)
def test_a_reference_that_fails_or_is_cut_short_decides_nothing(program, reference):
    verdict = diagnose(program(RIGHT), reference=reference, trials=2)
    assert (verdict.outcome, verdict.trigger.rate) == ("inconclusive", None)
    assert "reference" in verdict.summary


def test_input_that_fails_both_decides_nothing():
    assert diagnose(["false"], reference="false", trials=2).outcome == "inconclusive"


def test_a_program_that_ends_early_is_wrong_and_no_speed_up():
    verdict = diagnose(["echo", "1.5"], reference=f"sleep 0.05; {RIGHT}", trials=2)
    assert verdict.fault.cause == "wrong-result"
    assert verdict.trigger.cells[0].speed_up is None


def test_a_file_left_by_an_earlier_run_is_not_the_result(program):
    command = program(f"[ $run = 3 ] || {RIGHT} > result.txt")
    verdict = diagnose(command, reference=f"{RIGHT} > result.txt", output="result.txt", trials=4)
    assert (verdict.trigger.failures, verdict.summary) == (1, "the program did not write result.txt")
    assert not Path("result.txt").exists()


def test_the_reference_gets_each_value(program):
    command = [*program('[ "$1" = big ] && echo 7 || echo "$1"'), "{size}"]
    verdict = diagnose(command, reference="echo {size} | cat", vary=["size=small,big"])
    assert verdict.trigger.only_when == {"size": ["big"]}

import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from firstfault import diagnose
from firstfault.experiments.parameters import command_of, parse
from firstfault.model.errors import InputError


def test_the_threshold_is_exact_though_the_failure_comes_and_goes(program):
    verdict = diagnose([*program("[ $1 -le 4096 ] || [ $((run * run % 7)) -gt 1 ]"), "{n}"], vary=["n=1..1000000"])
    edge = verdict.trigger.threshold
    assert (edge.parameter, edge.last_good, edge.first_bad, edge.exact) == ("n", 4096, 4097, True)
    assert ["2^12" in note.text for note in verdict.evidence if note.label == "boundary"] == [True]
    tried = [int(cell.values["n"]) for cell in verdict.trigger.by_parameter["n"]]
    assert tried == sorted(set(tried))
    assert not any(cell.failures for cell in verdict.trigger.cells if int(cell.values["n"]) <= 4096)


def test_small_values_may_be_the_ones_that_fail():
    verdict = diagnose(["awk", "BEGIN { exit {angle} < 0.12 }"], vary=["angle=0.00..3.00"])
    assert (verdict.trigger.threshold.last_good, verdict.trigger.threshold.first_bad) == (0.12, 0.11)


def test_a_failure_at_every_value_has_no_threshold():
    verdict = diagnose(["false"], vary=["n=1..1000"])
    assert (verdict.outcome, verdict.trigger.threshold, verdict.trigger.rate) == ("fault", None, 1)


def test_only_the_parameters_that_matter_are_named(program):
    command = [*program('[ "$1 $DRIVER" != "b 12.40" ]'), "{device}"]
    verdict = diagnose(command, vary=["device=a,b,c", "DRIVER=12.40,13", "batch=1,8"])
    assert verdict.trigger.only_when == {"device": ["b"], "DRIVER": ["12.40"]}
    assert len(verdict.trigger.cells) == 12
    assert subprocess.run(verdict.next_steps[0].command, shell=True).returncode == 1
    assert [bool(cell.failures) for cell in verdict.trigger.by_parameter["device"]] == [False, True, False]


def test_a_threshold_is_found_within_the_setting_that_fails():
    verdict = diagnose(["test", "{build}", "=", "old", "-o", "{n}", "-lt", "300"], vary=["build=old,new", "n=1..999"])
    assert (verdict.trigger.only_when, verdict.trigger.threshold.first_bad) == ({"build": ["new"]}, 300)


def test_drift_is_not_taken_for_an_effect(program):
    verdict = diagnose(program("[ $run -le 30 ]"), vary=["X=a,b,c"], trials=20)
    assert [cell.failures for cell in verdict.trigger.cells] == [10, 10, 10]
    assert verdict.trigger.only_when is None


def test_values_stay_text(program):
    values = ["$(touch kept/hit)", "a b; touch kept/hit", "'", "{v}", "*"]
    command = [*program('printf "%s\\n" "$1" | tee -a kept/seen'), "{v}"]
    verdict = diagnose(command, vary=["v=" + ",".join(values)], reference="echo {v}", reset="test -n {v}", trials=1)
    assert verdict.outcome == "clean"
    assert set(Path("kept/seen").read_text().splitlines()) == set(values)
    assert not Path("kept/hit").exists()


@given(st.text("a $`'\"\\;*{}\n(", max_size=8), st.sampled_from(["{v}", "'{v}'", '"{v}"', "\"\"{v}''"]))
def test_a_value_reaches_a_typed_command_unchanged_in_any_quotes(value, spelling):
    line = f"printf '%s|' \"it's\" \\' 'a\\' {spelling} {{other}}"
    printed = subprocess.run(command_of(line, {"v": value}), capture_output=True, text=True, check=True).stdout
    assert printed == f"it's|'|a\\|{value}|{{other}}|"


@given(st.integers(-(10**12), 10**12), st.integers(1, 10**12), st.integers(0, 4))
def test_a_range_reads_back_as_it_is_written(low, length, places):
    [template] = parse([f"n=0..{1:.{places}f}"])
    [span] = parse([f"n={template.text(low)}..{template.text(low + length)}"])
    assert (span.low, span.high, span.places) == (low, low + length, places)
    assert span.step(span.text(low)) == low


@pytest.mark.parametrize(
    ("passes", "said"),
    [("$((n % 32)) = 0", "n is not a multiple of 32"), ("$((n % 8)) != 0", "All that failed are multiples of 8")],
)
def test_a_remainder_is_told_in_place_of_a_threshold(passes, said, capsys):
    verdict = diagnose(["sh", "-c", f"test {passes}"], vary=["n=1..100000"], progress=True)
    assert verdict.trigger.threshold is None
    assert any(said in note.text for note in verdict.evidence)
    assert "the command has no {n}" in capsys.readouterr().err


def test_three_dots_are_refused():
    with pytest.raises(InputError, match="cannot read the range"):
        diagnose(["true"], vary=["n=1...5"])


def test_a_second_range_is_said_to_be_tried_only_at_its_ends():
    verdict = diagnose(["sh", "-c", "test $((m * k)) -le 4000"], vary=["m=1..100", "k=1..100"])
    assert any("at k=100; of k, only the ends were tried" in note.text for note in verdict.evidence)


@pytest.mark.parametrize(("values", "failures"), [("0,1", 2), ("1,0", 2), ("1,2", 0)])
def test_a_setting_whose_failure_a_script_hides_is_found(values, failures):
    verdict = diagnose(["sh", "-c", "python -c '1 / {n}' | tee log"], vary=f"n={values}", trials=2)
    assert (verdict.outcome, verdict.trigger.failures) == ("fault" if failures else "clean", failures)

"""How `benchmarks/transparency` tells our effect on a test from a flaky test."""

import runpy
from pathlib import Path

import pytest

MODULE = runpy.run_path(Path(__file__).parents[2] / "benchmarks" / "transparency" / "differences.py")
Run, PROCESS = MODULE["Run"], MODULE["PROCESS"]


def run(status=0, **changes):
    return Run(status=status, tests={"test": {"outcome": "passed", "output": "loss 0.25", "results": "ab", **changes}})


def found(alone, watched):
    return [(each.test, each.aspect, each.cause) for each in MODULE["differences"](alone, watched)]


@pytest.mark.parametrize("change", [{"outcome": "failed"}, {"output": "loss 0.26"}, {"results": "cd"}])
def test_a_difference_is_ours_only_if_the_runs_alone_agree(change):
    [aspect] = change
    assert found([run()], run()) == []
    assert found([run()], run(**change)) == [("test", aspect, "unconfirmed")]
    assert found([run(), run(), run()], run(**change)) == [("test", aspect, "ours")]
    assert found([run(), run(), run(**change)], run(**change)) == [("test", aspect, "flaky")]


def test_flaky_output_does_not_excuse_a_changed_outcome():
    causes = found([run(), run(output="other")], run(output="third", outcome="failed"))
    assert causes == [("test", "outcome", "ours"), ("test", "output", "flaky")]


def test_a_crash_is_a_difference_and_the_time_limit_is_not():
    assert found([run(), run()], Run(status=-6)) == [("test", "outcome", "ours"), (PROCESS, "status", "ours")]
    assert found([run(), run()], Run(status=None)) == []
    assert found([run(), Run(status=None)], run(results="cd")) == [("test", "results", "unconfirmed")]


def test_times_addresses_and_temporary_paths_are_ignored():
    first = "<Net at 0x7f12345678> saved /tmp/a1/x.pt in 0.31s\n\r 10%|# | 9.1it/s\r100%|##| 8.0it/s\nloss 0.25"
    second = "<Net at 0x7fabcdef00> saved /tmp/b2/x.pt in 12.5s\n\r100%|##| 2.0it/s\nloss 0.25"
    assert found([run(output=first)], run(output=second)) == []
    assert found([run(output=first)], run(output=second + "1")) != []

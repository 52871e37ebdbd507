import json
import math
import os
import subprocess
import sys

import pytest

from firstfault.experiments.searches.switches import try_switches
from firstfault.experiments.trial import Plan
from firstfault.model.switch import Switch
from firstfault.watch.environment import switch_variables
from firstfault.workflows.diagnosis import switches
from simulated import failing, simulate

PLANS = {name: Plan(values={"switch": name}) for name in "abcdefgh"}


def removers(rate_at, seed, trials=None):
    scheduler = simulate(failing(rate_at), seed, trials=trials).scheduler
    return [each.name for each in try_switches(scheduler, Plan(), PLANS, math.inf) if each.removes_failure]


@pytest.mark.parametrize("trials", [None, 8])
def test_the_one_switch_behind_a_failure_of_half_the_runs_is_named(trials):
    found = [removers(lambda switch=None: 0 if switch == "e" else 0.5, seed, trials) for seed in range(100)]
    assert found.count(["e"]) >= 95


def test_lucky_passes_name_no_switch():
    assert sum(bool(removers(lambda switch=None: 0.3, seed)) for seed in range(100)) <= 3


def test_a_failure_that_goes_away_by_itself_names_no_switch():
    runs = iter(range(10**6))
    scheduler = simulate(failing(lambda switch=None: next(runs) < 5), 0, trials=5).scheduler
    run = scheduler.run

    def run_within_budget(plans):
        run(plans)
        scheduler.stopped = len(scheduler.trials) > 300

    scheduler.run = run_within_budget
    assert {each.removes_failure for each in try_switches(scheduler, Plan(), PLANS, math.inf)} == {None}


def test_diagnose_tries_a_projects_switches(cli, tmp_path):
    (tmp_path / "firstfault.toml").write_text("""
        switch = [
            { name = "no overlap", variables = { OVERLAP = "0" }, points_to = "the prefetcher" },
            { name = "no cache", variables = { CACHE = "0" } },
            { name = "unused", variables = { FUSE = "0" }, when_kernel = "fused" },
        ]
    """)
    cli("diagnose", "--trials", "4", "--json", "verdict.json", "--", "sh", "-c", 'test "$OVERLAP" = 0')
    verdict = json.loads((tmp_path / "verdict.json").read_text())
    results = {each["name"]: each["removes_failure"] for each in verdict["trigger"]["switches"]}
    assert results == {"no overlap": True, "no cache": False}
    assert (verdict["fault"]["cause"], verdict["trigger"]["trials"]) == ("host-exception", 4)
    assert "OVERLAP=0" in verdict["next_steps"][0]["text"]


def test_a_switch_that_changes_nothing_is_refused(cli, tmp_path):
    (tmp_path / "firstfault.toml").write_text('[[switch]]\nname = "idle"\n')
    done = cli("diagnose", "--trials", "1", "--", "false")
    assert done.returncode == 2
    assert "idle" in done.stderr


def test_a_switchs_python_runs_after_its_import():
    switch = Switch(name="s", after_import="json.tool", python="json.tool.main = 7")
    environment = os.environ | switch_variables(switch, os.environ)
    printed = subprocess.check_output(
        [sys.executable, "-c", "from json.tool import main; print(main)"], env=environment
    )
    assert printed == b"7\n"


def test_no_built_in_switch_fits_a_run_that_used_nothing(tmp_path):
    declared = switches.declared()
    assert len(declared) > 5
    assert list(switches._fitting(declared, [tmp_path])) == []

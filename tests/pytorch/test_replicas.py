"""Plain `run` notices DDP replicas that drift apart."""

import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from firstfault.model.cause import Cause, Outcome
from firstfault.platforms.pytorch.inside.replicas.format import is_sampled
from firstfault.platforms.pytorch.replicas import report
from firstfault.recorded.attempts import Attempt
from firstfault.runfolder.folder import create_run, open_run
from firstfault.runfolder.settings import Settings
from firstfault.workflows.analysis.multi_host import judge_attempt
from torch_server import line_of

PLANTED = [
    ("unfreezes", "3.weight", 2, "require a gradient"),
    ("loads_late", "3.bias", 0, "loaded"),
    ("bypasses", "0.weight", 0, "never called"),
    ("own_schedule", "0.weight", 23, "0.1 on rank 0 and 0.01 on rank 1"),
]


@pytest.mark.parametrize(("name", "parameter", "step", "why"), PLANTED, ids=[row[0] for row in PLANTED])
def test_the_first_parameter_and_step_are_named_with_the_reason(server, name, parameter, step, why):
    ran = server.run(f"replicated.{name}")
    assert (ran.fault.cause, ran.fault.step) == (Cause.WRONG_RESULT, step)
    assert parameter in ran.fault.summary
    assert ran.fault.source.line == line_of(f"replicated.{name}")
    assert why in ran.note("why").text
    twin = server.run(f"replicated.{name}", bad=False).verdict
    assert (twin.outcome, twin.warnings, "2 replicas" in twin.summary) == (Outcome.CLEAN, [], True)


@pytest.mark.parametrize("name", ["different_on_purpose", "two_jobs"])
def test_ranks_that_rightly_differ_raise_no_alarm(server, name):
    verdict = server.run(f"replicated.{name}").verdict
    assert (verdict.outcome, verdict.warnings, "2 replicas" in verdict.summary) == (Outcome.CLEAN, [], True)
    assert not any("unwatched" in line for line in verdict.not_checked)


def test_ranks_are_compared_across_hosts_and_as_far_as_both_have_written(server, tmp_path):
    here = open_run(Path(server.run("replicated.unfreezes").verdict.run_folder))
    there = create_run(["python"], Settings(), tmp_path / "there")
    there.ended = here.ended
    (there.path / "replicas").mkdir()
    moved = Path(shutil.move(max((here.path / "replicas").iterdir()), there.path / "replicas"))
    assert not report.read(here).events
    assert judge_attempt(Attempt([here, there]), []).fault.step == 2
    lines = moved.read_text().splitlines(keepends=True)
    moved.write_text("".join(lines[:4]) + lines[4][:50])  # it is behind, and halfway through a line
    behind = report.read_hosts([here, there])
    assert (behind.events, len(behind.checked)) == ([], 1)


@given(st.integers(512, 10**9))
def test_a_long_run_is_sampled_seldom_but_never_left_alone(count):
    gap = next(gap for gap in (2**power for power in range(8, 40)) if is_sampled(count // gap * gap))
    assert gap <= max(256, count // 16)
    assert not is_sampled(count) or count % 256 == 0

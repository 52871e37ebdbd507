import sys
from pathlib import Path

import pytest

from firstfault import diagnose

SUITE = """
import pytest

left = []

@pytest.mark.parametrize("number", range(6))
def test_work(number):
    if number == 2:
        left.append(number)

def test_victim():
    assert not left
"""


def sequence(*tasks, ending="\n", encoding="utf-8"):
    Path("tasks.txt").write_bytes(ending.join(tasks).encode(encoding))
    return {"sequence": "tasks.txt", "reset": "rm -f *.state"}


def test_the_polluter_of_a_pytest_suite_is_found(monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    Path("test_suite.py").write_text(SUITE)
    verdict = diagnose([sys.executable, "-m", "pytest", "-x", "-q"])
    trigger = verdict.trigger
    assert (trigger.after, trigger.victim) == (["test_suite.py::test_work[2]"], "test_suite.py::test_victim")
    assert trigger.passes_alone
    assert verdict.fault.source.line == 12
    assert trigger.after[0] in verdict.next_steps[0].text
    assert not verdict.consequences and "repeated" not in [note.label for note in verdict.evidence]


def test_a_victim_that_fails_alone_is_not_cleared_without_a_reset():
    verdict = diagnose(sequence=sequence("touch kept/a", "test ! -e kept/a")["sequence"])
    assert any("unless an earlier trial left something behind" in note.text for note in verdict.evidence)


def test_two_tasks_that_are_needed_together_are_found():
    others = [f"echo {number}" for number in range(5)]
    victim = "! test -e a.state -a -e b.state"
    verdict = diagnose(**sequence(*others[:2], "touch a.state", *others[2:], "touch b.state", victim, "true"))
    assert (verdict.trigger.after, verdict.trigger.victim) == (["touch a.state", "touch b.state"], victim)


def test_one_crash_that_breaks_every_later_task_is_named():
    later = [f"test ! -e gpu.state || {{ echo 'task {number}: no device' >&2; exit 1; }}" for number in range(3)]
    crash = "touch gpu.state; kill -SEGV $$"
    verdict = diagnose(**sequence("true", crash, *later))
    assert (verdict.trigger.after, verdict.trigger.victim) == ([crash], later[0])
    assert "host-crash" in [kind.cause for kind in verdict.trigger.kinds]


def test_a_task_that_fails_by_itself_blames_no_other():
    verdict = diagnose(**sequence("echo 1", "echo 2", "false"))
    assert (verdict.outcome, verdict.trigger.after, verdict.trigger.passes_alone) == ("fault", None, False)


def test_without_a_reset_the_state_that_stays_is_not_taken_for_the_victims_own_fault():
    sequence("touch kept/a", "test ! -e kept/a")
    verdict = diagnose(sequence="tasks.txt")
    assert verdict.trigger.after is None
    assert any("--reset" in step.text for step in verdict.next_steps)


def test_a_reset_that_fails_decides_nothing():
    verdict = diagnose(**sequence("false") | {"reset": "exit 4"}, trials=2)
    assert verdict.outcome == "inconclusive"
    assert "reset" in verdict.summary


@pytest.mark.parametrize(("ending", "encoding"), [("\r\n", "utf-8-sig"), ("\r\n", "utf-16"), ("\n\n", "utf-8")])
def test_the_list_may_come_from_any_editor(ending, encoding):
    tasks = ("touch é.state", "# a comment", "  test ! -e é.state ")
    assert diagnose(**sequence(*tasks, ending=ending, encoding=encoding)).trigger.after == ["touch é.state"]

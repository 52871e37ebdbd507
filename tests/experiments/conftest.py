import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest

from firstfault.model.cause import Outcome
from firstfault.model.machine import Machine
from firstfault.model.verdict import Verdict
from firstfault.workflows.diagnosis import trial_services

# Counts the runs in a file, so that a program can fail "at random" and still the same way in every test run.
COUNTING = "run=$(($(cat kept/runs 2>/dev/null || echo 0) + 1)); echo $run > kept/runs\n"


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:/usr/bin:/bin")
    # Shared memory outlasts a trial, as a device's state does.
    with tempfile.TemporaryDirectory(dir="/dev/shm") as kept:
        (tmp_path / "kept").symlink_to(kept)
        yield


@pytest.fixture
def program(tmp_path):
    """Writes a shell script, in which $run is the number of this run, and returns its command."""

    def write(body, name="program.sh"):
        (tmp_path / name).write_text(COUNTING + body + "\n")
        return ["sh", name]

    return write


@pytest.fixture
def with_a_time_limit():
    """Runs `check(seconds)` with a short limit, then longer ones if the machine is too busy to meet it."""

    def run(check):
        for seconds in (1, 5):
            with suppress(AssertionError, FileNotFoundError):
                return check(seconds)
            for file in Path("kept").iterdir():
                file.unlink()
        return check(30)

    return run


@pytest.fixture(autouse=True)
def known_answers(monkeypatch):
    """Stands in for the tests of the device, which take seconds. Set `.verdict` to make it fail."""

    def test():
        test.calls += 1
        return test.verdict

    test.calls, test.verdict = 0, Verdict(outcome=Outcome.CLEAN, summary="sound", machine=Machine())
    monkeypatch.setattr(trial_services, "known_answers", test)
    return test

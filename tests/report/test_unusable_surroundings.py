"""A full disk or a deleted working folder gets a message, and no traceback."""

import subprocess
import sys
from pathlib import Path

import pytest

import firstfault
from firstfault.model.errors import InputError


@pytest.mark.parametrize("form", [[], ["--markdown"], ["--json", "-"]])
def test_a_verdict_that_cannot_be_written_is_an_error(tmp_path, form):
    (log := tmp_path / "job.log").write_text("step 1\n")
    command = [sys.executable, "-m", "firstfault", "explain", log, *form]
    with Path("/dev/full").open("w") as full:
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)


def test_diagnose_refuses_a_deleted_working_folder(tmp_path, monkeypatch):
    (gone := tmp_path / "gone").mkdir()
    monkeypatch.chdir(gone)
    gone.rmdir()
    with pytest.raises(InputError, match="working folder"):
        firstfault.diagnose(["true"])

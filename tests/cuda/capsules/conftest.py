import sys
import textwrap
import time
from contextlib import closing
from pathlib import Path

import pytest

from firstfault.experiments.isolation.protection import Protection
from firstfault.experiments.running.stdin import Stdin
from firstfault.workflows.diagnosis.locate import Plan, locate
from firstfault.workflows.diagnosis.locate.reruns import Reruns
from stand_in_driver import install_driver

HERE = Path(__file__).parent


@pytest.fixture(scope="session")
def stand_ins(tmp_path_factory):
    return install_driver(tmp_path_factory, HERE / "running_driver.c", HERE / "running_program.py")


@pytest.fixture
def sanitizer(tmp_path, monkeypatch):
    """Installs a compute-sanitizer that runs its command and then prints what it is given for each tool."""

    def install(**reports):
        for tool, text in reports.items():
            (tmp_path / f"{tool}.txt").write_text(text)
        program = tmp_path / "compute-sanitizer"
        program.write_text(f"#!{sys.executable} -S\n" + (HERE / "reciting_sanitizer.py").read_text())
        program.chmod(0o700)
        monkeypatch.setattr("firstfault.platforms.cuda.replay.checking.find_tool", lambda name: program)

    return install


@pytest.fixture(autouse=True)
def fake_gpu(stand_ins, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(stand_ins))
    monkeypatch.setenv("PYTHONPATH", str(stand_ins))
    monkeypatch.setattr("firstfault.platforms.cuda.replay.checking.find_tool", lambda name: None)
    # The stand-in driver cannot run the guards' kernels.
    monkeypatch.setattr(
        "firstfault.workflows.diagnosis.locate.session.Session.with_guards", lambda session, first: None
    )


@pytest.fixture
def program(tmp_path):
    """The command for Python source, whose first line is line 2 of job.py."""

    def write(source):
        (tmp_path / "job.py").write_text("from running_program import *\n" + textwrap.dedent(source).lstrip())
        return [sys.executable, "-S", "job.py"]

    return write


@pytest.fixture
def located(program, tmp_path):
    def run(source, seconds=280, **plan):
        folder, command = tmp_path / "work", program(source)
        # Writable, as some programs note there what each run did.
        with closing(Protection(str(tmp_path), writable=[str(tmp_path)])) as protection:
            reruns = Reruns(protection, Stdin(tmp_path / "stdin"), folder)
            return locate(
                command, Plan(folder=folder, reruns=reruns, deadline=time.monotonic() + seconds, **plan)
            ).verdict

    return run

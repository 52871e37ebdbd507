import sys
from pathlib import Path

import pytest

from firstfault.runfolder.settings import Settings
from firstfault.workflows.analysis.run import judge_run
from firstfault.workflows.recording.record import watch

SCENARIOS = Path(__file__).with_name("scenarios.py")


@pytest.fixture(scope="session")
def driver_folders(tmp_path_factory):
    return tmp_path_factory.mktemp("no-drivers"), tmp_path_factory.mktemp("kernel-cache")


@pytest.fixture(autouse=True)
def only_the_wheels_pocl(driver_folders, monkeypatch, tmp_path):
    pytest.importorskip("pocl_binary_distribution")
    monkeypatch.setenv("OCL_ICD_VENDORS", str(driver_folders[0]))
    monkeypatch.setenv("POCL_CACHE_DIR", str(driver_folders[1]))
    monkeypatch.setenv("PYOPENCL_CTX", "portable")
    monkeypatch.delenv("OCL_ICD_FILENAMES", raising=False)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def watched():
    """Runs a command, or a scenario by its name, and returns the verdict and what it printed."""

    def run(what, *words, **settings):
        command = [sys.executable, str(SCENARIOS), what, *words] if isinstance(what, str) else list(map(str, what))
        saved = watch(command, Settings(**settings), silent=True)
        return judge_run(saved), (saved.path / "output.log").read_text() if (saved.path / "output.log").exists() else ""

    return run

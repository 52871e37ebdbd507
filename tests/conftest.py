import os
import signal
import subprocess
import sys

import pytest
from hypothesis import HealthCheck, settings

from firstfault.platforms import registry
from firstfault.platforms.api import Platform

settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    max_examples=60,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--bless", action="store_true", help="Rewrite the reports' snapshots with what they now print.")


def pytest_configure():
    # A shell's background job starts with these ignored. Children would inherit that, and never end on Ctrl-C.
    for number, default in ((signal.SIGINT, signal.default_int_handler), (signal.SIGQUIT, signal.SIG_DFL)):
        if signal.getsignal(number) is signal.SIG_IGN:
            signal.signal(number, default)


@pytest.fixture(autouse=True)
def state(tmp_path_factory, monkeypatch):
    """The default place for run folders, away from the user's own."""
    home = tmp_path_factory.mktemp("state")
    monkeypatch.setenv("XDG_STATE_HOME", str(home))
    return home / "firstfault" / "runs"


@pytest.fixture
def add_platform(monkeypatch):
    """Registers a platform named `vendor`, ahead of the real ones, with the given parts."""

    def add(**parts):
        monkeypatch.setattr(registry, "PLATFORMS", (Platform(name="vendor", **parts), *registry.PLATFORMS))

    return add


@pytest.fixture
def cli(tmp_path):
    """Runs the command line in a scratch folder, as a user would, and returns the finished process."""

    def run(*arguments, env=None, **options):
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        return subprocess.run(
            [sys.executable, "-m", "firstfault", *map(str, arguments)],
            env={**os.environ, **(env or {})},
            **{"cwd": tmp_path, "capture_output": True, "text": True, **options},
        )

    return run

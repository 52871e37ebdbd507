import json
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from stand_in_driver import install_driver

HERE = Path(__file__).parent


@pytest.fixture(scope="session")
def driver_folder(tmp_path_factory):
    """Holds the fake driver and, as an installed library would be, the calls to it."""
    folder = install_driver(tmp_path_factory, HERE / "fake_driver.c", HERE / "driver_program.py")
    stubs = {
        "libcudadebugger.so.1": "int InitializeInjection(void) { return 1; }",
        "libcupti.so": """#include <dlfcn.h>
            void attach(void) { ((int (*)(void))dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuGetExportTable"))(); }""",
    }
    for name, source in stubs.items():
        subprocess.run(
            ["cc", "-w", "-shared", "-fPIC", "-xc", "-", "-o", folder / name], input=source.encode(), check=True
        )
    return folder


@pytest.fixture
def watch(cli, tmp_path, driver_folder):
    """Runs a command against the fake driver, and returns the verdict. The run folder is `tmp_path/run`."""

    def run(*command, options=(), env=None):
        paths = {"LD_LIBRARY_PATH": str(driver_folder), "PYTHONPATH": str(driver_folder), **(env or {})}
        shutil.rmtree(tmp_path / "run", ignore_errors=True)
        done = cli("run", "--out", "run", "--json", "verdict.json", *options, "--", *command, env=paths)
        assert "Traceback" not in done.stderr, done.stderr
        return json.loads((tmp_path / "verdict.json").read_text())

    return run


@pytest.fixture
def watch_script(watch, tmp_path):
    """The same for Python source, whose first line is line 2 of its file."""

    def run(source, name="job.py", python=sys.executable, **options):
        (tmp_path / name).write_text("from driver_program import *\n" + textwrap.dedent(source).lstrip())
        return watch(python, name, **options)

    return run

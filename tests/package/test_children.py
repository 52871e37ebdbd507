import os
import sys

import psutil
import pytest

from firstfault import children

GRANDCHILD = """
import subprocess, time
print(subprocess.Popen(["sleep", "600"], start_new_session=True).pid, flush=True)
time.sleep(600)
"""


def test_wait_returns_the_status_and_both_streams_are_kept(tmp_path):
    child = children.spawn(["sh", "-c", "echo out; echo err >&2; exit 3"], os.environ, tmp_path / "log")
    assert children.wait(child, None) == 3
    assert (tmp_path / "log").read_text() == "out\nerr\n"


def test_a_time_out_kills_the_child(tmp_path):
    child = children.spawn(["sleep", "600"], os.environ, tmp_path / "log")
    assert children.wait(child, 0) is None
    assert child.returncode == -9


@pytest.mark.parametrize(("graceful", "status"), [(True, -15), (False, -9)])
def test_a_grandchild_in_another_session_is_killed_too(tmp_path, graceful, status):
    log = tmp_path / "log"
    child = children.spawn([sys.executable, "-c", GRANDCHILD], os.environ, log)
    assert children.wait(child, None, stop=lambda: log.read_text().endswith("\n"), graceful=graceful) is None
    assert child.returncode == status
    try:
        grandchild = psutil.Process(int(log.read_text()))
        while grandchild.status() != psutil.STATUS_ZOMBIE:
            assert grandchild.status() != psutil.STATUS_SLEEPING
    except psutil.NoSuchProcess:
        pass

"""What firstfault writes is private under any umask, and the watched program keeps its own."""

import os
import stat
import sys

import numpy as np
import pytest

from firstfault.capsules.contents import export, make_export_folder
from firstfault.capsules.format import Capsule, CapturedBuffer
from firstfault.storage.private import make_output_folder, make_private_folder, write_private

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="run and diagnose are for Linux")


@pytest.fixture(autouse=True)
def open_umask():
    before = os.umask(0)
    yield
    os.umask(before)


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def readable_by_others(folder):
    """The folder and each entry in it must be private by itself: a mounted volume keeps its permissions."""
    assert any(folder.iterdir())
    return [path.name for path in (folder, *folder.iterdir()) if mode(path) & 0o077]


@pytest.mark.parametrize("exists", [False, True])
@pytest.mark.parametrize("command", [["run"], ["diagnose", "--trials", "2"]])
def test_an_out_folder_is_private(cli, tmp_path, command, exists):
    if exists:
        (tmp_path / "out").mkdir()
    cli(*command, "--out", "out", "--", "sh", "-c", "echo failed >&2; exit 1")
    assert readable_by_others(tmp_path / "out") == []


def test_the_program_keeps_its_umask(cli, tmp_path):
    cli("run", "--out", "out", "--", "touch", "made", umask=0o002)
    assert mode(tmp_path / "made") == 0o664


def test_the_state_and_the_cache_are_private(cli, state, tmp_path):
    state.mkdir(parents=True)
    cli("run", "--", "sh", "-c", "echo Segmentation fault; exit 1", env={"XDG_CACHE_HOME": str(tmp_path / "cache")})
    for folder in (state.parent, state, *state.iterdir(), tmp_path / "cache/firstfault"):
        assert readable_by_others(folder) == []


def test_attempts_share_a_folder_that_keeps_its_permissions(cli, tmp_path):
    (job := tmp_path / "job").mkdir(mode=0o775)
    for task in "01":
        cli("run", "--out", job, "--", "false", env={"RANK": task, "WORLD_SIZE": "2"})
    assert (mode(job), [mode(path) for path in job.iterdir()]) == (0o775, [0o700, 0o700])


def test_reports_are_private(cli, tmp_path):
    (tmp_path / "a.log").write_text("Segmentation fault\n")
    cli("explain", "--each", "--json", "r.json", "--html", "r.html", "--csv", "r.csv", "a.log")
    assert [mode(path) for path in tmp_path.glob("r.*")] == [0o600] * 3


def test_exported_buffers_are_private(tmp_path):
    (tmp_path / "x.bin").write_bytes(b"\x01\x02")
    buffer = CapturedBuffer(name="x", file="x.bin", size=2)
    capsule = Capsule(path=tmp_path, kind="opencl", kernel="k", buffers=[buffer])
    make_export_folder(out := tmp_path / "out")
    export(capsule, tmp_path, out, "before")
    assert (readable_by_others(out), np.load(out / "x.before.npy").tolist()) == ([], [1, 2])


def test_what_is_the_users_keeps_its_permissions(tmp_path):
    make_private_folder(tmp_path / "results/out")
    (shared := tmp_path / "results/shared.json").touch()
    write_private(shared, b"again")
    assert not make_output_folder(tmp_path / "results")
    assert (mode(tmp_path / "results"), mode(shared)) == (0o777, 0o666)

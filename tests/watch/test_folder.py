"""The run folder, and bad input."""

import json
import os
import shutil
import subprocess

import pytest

from firstfault.runfolder.folder import create_run
from firstfault.runfolder.settings import Settings
from watching import RUN, python


def test_explain_gives_the_same_verdict_after_the_folder_has_moved(watched, cli, tmp_path):
    ran = watched(*python("print('step 1'); raise ValueError('bad batch')"), options=["--out", "here"])
    (tmp_path / "here").rename(tmp_path / "there")
    explained = cli("explain", "--json", "-", "there")
    assert json.loads(explained.stdout.replace(str(tmp_path / "there"), str(tmp_path / "here"))) == ran.verdict
    assert ran.verdict["outcome"] == "fault"


def test_a_failed_run_is_kept_in_private(watched, state):
    folder = watched("false").verdict["run_folder"]
    (kept,) = state.iterdir()
    assert str(kept) == folder and kept.stat().st_mode & 0o777 == 0o700


def test_a_clean_run_is_kept_where_asked(watched, cli):
    watched("echo", "\udcff", options=["--out", "new/run"], text=False)
    assert cli("explain", "new/run").returncode == 0


def test_out_never_touches_the_users_files(cli, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for target in (".", "notes.txt", "notes.txt/below"):
        done = cli("run", "--out", target, "--", "touch", "ran")
        assert done.returncode == 2 and "new or empty folder" in done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


@pytest.mark.parametrize(
    ("change", "status", "message"), [({"version": 2}, 2, "upgrade firstfault"), ({"command": 5}, 3, "is damaged")]
)
def test_a_newer_folder_is_refused_and_a_damaged_one_inconclusive(cli, tmp_path, change, status, message):
    manifest = create_run(["true"], Settings(), tmp_path / "run").path / "run.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | change))
    done = cli("explain", "run")
    assert done.returncode == status and message in done.stderr + done.stdout


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("no-such-program", "command not found"),
        ("python train.py", "separate words"),
        ("./plain", "chmod +x"),
        ("plain", "./plain"),
        ("train.py", "python train.py"),
        ("./windows", "Windows line ends"),
        ("/", "is a folder"),
        ("", "no command"),
    ],
)
def test_a_command_that_cannot_start(cli, tmp_path, state, command, message):
    for name in ("plain", "train.py", "windows"):
        (tmp_path / name).write_text("#!/bin/sh\r\n")
    (tmp_path / "windows").chmod(0o700)
    done = cli("run", "--", command)
    assert done.returncode == 2 and message in done.stderr and "Traceback" not in done.stderr
    assert not list(state.glob("*"))


def test_a_script_with_no_first_line_runs_as_in_a_shell(cli, tmp_path):
    (tmp_path / "job").write_text('echo "$1"')
    (tmp_path / "job").chmod(0o700)
    assert cli("run", "./job", "word").stdout == "word\n"


@pytest.mark.parametrize("option", [("--hang-after", "0"), ("--hang-after", "nan"), ("--against", "tpu")])
def test_a_bad_option_is_refused_before_the_start(cli, tmp_path, option):
    assert cli("run", *option, "--", "touch", "ran").returncode == 2
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("blocks", [0, 8])
def test_a_disk_that_fills_costs_evidence_and_never_the_program(blocks):
    command = ["sh", "-c", f'ulimit -f {blocks}; exec "$@"', "sh", *RUN, "sh", "-c", "seq 100000; env true"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, len(done.stdout.split())) == (0, 100_000)
    assert done.stderr.startswith("inconclusive") and "File too large" in done.stderr


def test_an_unusable_home_falls_back_to_the_temporary_folder(watched, tmp_path):
    verdict = watched("false", env={"XDG_STATE_HOME": os.devnull, "TMPDIR": str(tmp_path)}).verdict
    assert verdict["run_folder"].startswith(f"{tmp_path}/firstfault-")


@pytest.mark.parametrize("form", ["gztar", "zip", "parent", "manifest"])
def test_a_run_gives_its_verdict_however_it_is_handed_over(watched, cli, tmp_path, form):
    """Its logs alone would be clean: the program prints nothing."""
    ran = watched("sh", "-c", "kill -KILL $$", options=["--out", "sent/run"])
    named = {"parent": "sent", "manifest": "sent/run/run.json"}.get(form)
    named = named or shutil.make_archive(str(tmp_path / "bundle"), form, tmp_path / "sent")
    for options in ([], ["--each"]):
        explained = cli("explain", "--json", "-", *options, named).stdout
        assert json.loads(explained)["fault"] == ran.verdict["fault"] is not None
        assert "firstfault-" not in explained.replace(str(tmp_path), "")


def test_a_clean_run_does_not_hide_the_failed_log_beside_it(watched, cli, tmp_path):
    watched("true", options=["--out", "all/run"])
    (tmp_path / "all/job.log").write_text("Traceback (most recent call last):\nValueError: bad batch\n")
    fault = json.loads(cli("explain", "all", "--json", "-").stdout)["fault"]
    assert (fault["cause"], fault["log"]["file"], fault["log"]["line"]) == ("host-exception", "all/job.log", 2)


def test_a_capsule_is_not_called_clean(cli, tmp_path):
    (tmp_path / "capsule.json").write_text("{}")
    done = cli("explain", ".")
    assert done.returncode == 2 and "firstfault replay ." in done.stderr

"""Runs that are pre-empted, restarted or process 1, and the room that their folders take."""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
import time

import pytest

from firstfault import explain
from firstfault.runfolder.folder import create_run
from firstfault.runfolder.settings import Settings
from firstfault.storage.private import write_private
from firstfault.watch import retention, size_cap
from watching import RUN, eventually, python

NO_SUCH_PID = 5_000_000
AS_PROCESS_1 = ("unshare", "--map-root-user", "--pid", "--fork", "--kill-child", "--mount-proc")


def can_be_process_1():
    return shutil.which("unshare") and subprocess.run([*AS_PROCESS_1, "true"], capture_output=True).returncode == 0


def aged(run, days):
    then = time.time() - days * 24 * 3600
    os.utime(run.path / "run.json", (then, then))
    return run.path


@pytest.mark.parametrize(("answer", "outcome"), [("raise RuntimeError('got signal 15')", "fault"), ("exit()", "clean")])
def test_preemption_is_named_and_not_the_exception_that_it_sets_off(tmp_path, answer, outcome):
    code = f"import signal, time\ndef stop(*_): {answer}\nsignal.signal(15, stop); print(flush=True); time.sleep(100)"
    with subprocess.Popen([*RUN, "--out", "run", *python(code)], cwd=tmp_path, stdout=-1, stderr=-1) as job:
        job.stdout.readline()
        job.terminate()
        job.communicate()
    verdict = explain(tmp_path / "run")
    assert verdict.outcome == outcome
    assert outcome == "clean" or (verdict.fault.cause, verdict.fault.code) == ("killed", "SIGTERM")


def test_a_running_job_is_never_called_clean(tmp_path):
    with subprocess.Popen([*RUN, "--out", "run", "cat"], cwd=tmp_path, stdin=-1, stderr=-1) as job:
        eventually((tmp_path / "run" / "tree.starts").exists)
        verdict = explain(tmp_path / "run")
        job.communicate()
    assert verdict.outcome == "inconclusive" and "still running" in verdict.summary
    assert explain(tmp_path / "run").outcome == "clean"


@pytest.mark.skipif(not can_be_process_1(), reason="needs process-id namespaces")
def test_as_process_1_it_reaps_orphans_and_passes_on_a_crash(tmp_path):
    script = """orphan=$(sh -c 'sleep 0.1 > /dev/null & echo $!')
        for _ in $(seq 300); do [ -e /proc/$orphan ] || { ulimit -c 0; kill -SEGV $$; }; sleep 0.1; done"""
    command = [*AS_PROCESS_1, *RUN, "--json", "-", "sh", "-c", script]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True)
    assert (done.returncode, json.loads(done.stdout)["fault"]["code"]) == (128 + 11, "SIGSEGV")


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch")
def test_after_torchruns_restart_the_first_attempts_fault_is_named(watched, tmp_path):
    (tmp_path / "train.py").write_text("""import os, sys, time
rank, attempt = int(os.environ["RANK"]), int(os.environ["TORCHELASTIC_RESTART_COUNT"])
if (rank, attempt) == (1, 0):
    raise KeyError("label")
if (rank, attempt) == (0, 1):
    raise FileExistsError("checkpoint")
time.sleep(100)""")
    torchrun = (sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1")
    verdict = watched(*torchrun, "--nproc-per-node=2", "--max-restarts=1", "train.py").verdict
    assert "KeyError" in verdict["summary"]
    assert verdict["fault"]["rank"] in (1, None)


def test_the_cap_takes_healthy_ended_processes_first_and_never_the_first_faults(tmp_path, monkeypatch):
    run = create_run(["server"], Settings(), tmp_path / "run")
    (run.path / "dumps").mkdir()
    pids = [os.getpid(), *range(NO_SUCH_PID, NO_SUCH_PID + 6)]
    for order, pid in enumerate(pids):
        paths = [run.path / "processes" / f"{pid}-0", run.path / "dumps" / f"{pid}.core"][: 1 + (order in (1, 3, 5))]
        paths[0].mkdir(parents=True)
        (paths[0] / "launches").write_bytes(os.urandom(1 << 20))
        for path in paths:
            path.touch()
            os.utime(path, (order, order))

    def kept_under(megabytes):
        monkeypatch.setattr(size_cap, "MOST_BYTES", megabytes * 2**20)
        size_cap.trim(run)
        return [order for order, pid in enumerate(pids) if (run.path / "processes" / f"{pid}-0").exists()]

    assert kept_under(8) == [0, 1, 2, 3, 4, 5, 6]
    assert kept_under(5.5) == [0, 1, 3, 5, 6]
    assert kept_under(0) == [0, 1, 3]
    run.save()
    assert any("4 ended processes" in text for text in explain(run.path).not_checked)


def test_only_old_runs_that_we_made_and_nobody_added_to_are_pruned(cli, state, tmp_path):
    old, recent, annotated, renamed, moved = (create_run(["true"], Settings(), None) for _ in range(5))
    chosen = create_run(["true"], Settings(), state / "chosen")
    for run in (old, annotated, renamed, moved, chosen):
        aged(run, 31)
    aged(recent, 29)
    (annotated.path / "notes.txt").write_text("mine")
    renamed.path.rename(state / "keep-this")
    moved.path.symlink_to(moved.path.rename(tmp_path / moved.path.name))
    (state / "stranger").mkdir()
    before = set(state.glob("*/run.json"))
    cli("run", "true")
    assert set(state.glob("*/run.json")) == before - {old.path / "run.json"}
    assert (state / "stranger").exists()


def test_a_full_default_place_loses_its_oldest_runs_but_not_todays(state, monkeypatch):
    paths = []
    for days in (0, 0.5, 2, 3):
        run = create_run(["true"], Settings(), None)
        write_private(run.path / "output.log", os.urandom(1 << 20))
        run.save()
        paths.append(aged(run, days))
    for megabytes, kept in ((3.5, 3), (0, 2)):
        monkeypatch.setattr(retention, "MOST_BYTES", megabytes * 2**20)
        retention.remove_excess(state)
        assert set(state.iterdir()) == set(paths[:kept])

"""Jobs whose tasks each run under their own `firstfault run`, on simulated hosts that share a folder."""

import json
import os
import shutil
import subprocess
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from firstfault import explain
from firstfault.runfolder.folder import Clock, create_run, open_run
from firstfault.runfolder.launcher import Member, host_names, membership
from firstfault.runfolder.settings import Settings
from firstfault.runfolder.transcript import write_timed_lines
from watching import RUN, eventually, python, slurm_task

RAISES = ["Traceback (most recent call last):", '  File "train.py", line 9, in <module>']
TIMES_OUT = ["[rank0]:[E] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=9, OpType=ALLREDUCE)"]


@pytest.fixture
def saved(tmp_path):
    """Writes one task's folder as its host would have. Times are seconds from the job's true start."""
    epoch = time.time() - 50_000

    def save(task, lines=(), *, at=100, status=1, ahead=0, measured=True, start=0, signal=None, **member):
        member = Member(**{"task": task, "tasks": 2, "host": f"n{task}", "starts_together": True, **member})
        run = create_run(["train"], Settings(), tmp_path / "job" / f"n{task}.{start}", member)
        own = epoch + start + ahead
        run.started, run.exit_status = own, status
        run.ended = None if status is None else own + at + 1
        run.signals = {signal: own + at} if signal else {}
        run.clock = Clock(ahead=ahead if measured else 0, error=0.01)
        write_timed_lines(run.path / "output.log", [(own + at, line.encode()) for line in lines])
        run.save()
        manifest = run.path / "run.json"
        manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"last_saved": own + at + 1}))
        return tmp_path / "job"

    return save


def labelled(verdict):
    return {note.label: note.text for note in verdict.evidence}


@pytest.mark.parametrize(("ahead", "measured"), [(0, True), (30, True), (3600, True), (3600, False), (-3600, False)])
def test_the_first_fault_is_found_whatever_the_clocks_say(saved, ahead, measured):
    saved(0, [*RAISES, "ValueError: late"], at=125)
    verdict = explain(saved(1, [*RAISES, "KeyError: 'early'"], at=100, ahead=ahead, measured=measured))
    assert (verdict.fault.host, "KeyError" in verdict.summary) == ("n1", True)
    assert ("clocks" in labelled(verdict)) == bool(ahead)
    assert "order" not in labelled(verdict)


def test_an_order_that_the_clocks_cannot_show_is_not_claimed(saved):
    saved(0, [*RAISES, "ValueError: late"], at=125)
    verdict = explain(saved(1, [*RAISES, "KeyError: 'early'"], at=100, ahead=30, measured=False))
    assert "cannot show that this came before the fault on n1" in labelled(verdict)["order"]


def test_missing_hosts_are_listed_and_keep_a_job_from_being_clean(saved):
    saved(0, status=0, tasks=4, hosts="n[0-3]")
    verdict = explain(saved(2, status=0, tasks=4, hosts="n[0-3]"))
    assert (verdict.outcome, verdict.summary) == ("inconclusive", "n1, n3 saved no folder")
    saved(1, status=0, tasks=4, hosts="n[0-3]")
    assert explain(saved(3, status=0, tasks=4, hosts="n[0-3]")).outcome == "clean"


def test_without_host_names_the_missing_tasks_are_listed(saved):
    assert labelled(explain(saved(0, TIMES_OUT, tasks=4)))["missing"] == "tasks 1-3 saved no folder"


def test_a_host_that_fell_silent_is_pointed_out_and_its_victim_is_not_blamed(saved):
    saved(0, TIMES_OUT, at=900)
    verdict = explain(saved(1, at=200, status=None))
    assert (verdict.fault.cause, verdict.fault.host) == ("collective-timeout", None)
    assert labelled(verdict)["silent"].startswith("n1 stopped saving")


@pytest.mark.parametrize(("waiting", "absent"), [((0, 1, 3), 2), ((0, 1, 2, 3), None)])
def test_the_rank_that_never_arrived_is_found_across_hosts(saved, waiting, absent):
    for task in range(4):
        lines = [TIMES_OUT[0].replace("rank0", f"rank{task}")]
        folder = (
            saved(task, lines, tasks=4)
            if task in waiting
            else saved(task, at=110, status=-15, signal="SIGTERM", tasks=4)
        )
    fault = explain(folder).fault
    assert (fault.cause, fault.rank) == ("collective-timeout", absent)


def test_tasks_that_the_launcher_cleared_away_are_not_the_cause(saved):
    saved(0, at=105, status=-15, signal="SIGTERM")
    verdict = explain(saved(1, at=100, status=7))
    assert verdict.outcome == "inconclusive"
    assert labelled(verdict)["ended first"] == "task 1 on n1, with status 7"


def test_a_preempted_host_is_the_cause_of_the_others_errors(saved):
    saved(0, [*RAISES, "ConnectionResetError: [Errno 104] Connection reset by peer"], at=110)
    verdict = explain(saved(1, at=100, status=-15, signal="SIGTERM"))
    assert (verdict.fault.cause, verdict.fault.host) == ("killed", "n1")


@pytest.mark.parametrize(("second_job", "outcome"), [("7", "fault"), ("8", "clean")])
def test_a_restart_is_the_same_job_and_a_new_submission_is_not(saved, second_job, outcome):
    saved(0, [*RAISES, "KeyError: 'label'"], job="7", attempt="7-0")
    saved(1, status=0, job="7", attempt="7-0")
    for task in (0, 1):
        folder = saved(task, status=0, start=500, job=second_job, attempt="later")
    verdict = explain(folder)
    assert verdict.outcome == outcome
    assert "KeyError" in verdict.summary + verdict.warnings[1].text
    assert verdict.warnings[1].lines[0].startswith(f"firstfault explain {folder}/*.")


def test_attempts_that_no_launcher_names_are_told_apart(saved):
    for start, status in ((0, 3), (110, 0)):
        for task in (0, 1):
            folder = saved(task, status=status, start=start + task)
    verdict = explain(folder)
    assert (verdict.outcome, verdict.warnings[0].text) == ("clean", "this is attempt 2 of 2")


def test_a_log_beside_the_runs_is_read_only_when_it_is_named(saved):
    saved(0, TIMES_OUT)
    folder = saved(1, ["RuntimeError: CUDA error: unspecified launch failure"], at=50)
    (folder / "dmesg.txt").write_text("[ 912.5] NVRM: Xid (PCI:0000:3b:00): 79, GPU has fallen off the bus.\n")
    alone, together = explain(folder), explain(folder, folder / "dmesg.txt")
    assert alone.fault.cause == "unknown-device-error" and "dmesg.txt, beside the runs" in alone.not_checked[-1]
    assert together.fault.cause == "device-lost"


def test_one_damaged_folder_does_not_hide_the_others(saved):
    saved(0, [*RAISES, "KeyError: 'label'"])
    folder = saved(1)
    (folder / "n1.0" / "run.json").write_text('{"format": "firstfault-run", ')
    verdict = explain(folder)
    assert verdict.fault.host == "n0" and any("is damaged" in text for text in verdict.not_checked)


def test_tasks_record_on_local_disk_and_save_private_folders(tmp_path, state, cli):
    (tmp_path / "job").mkdir()
    (tmp_path / "job" / "slurm-7.out").write_text("mine")
    code = "import os; print(os.environ['FIRSTFAULT_RUN']); assert os.environ['SLURM_PROCID'] == '0', 'bad shard'"
    done = [cli("run", "--out", "job", *python(code), env=slurm_task(task, tasks=2)) for task in (0, 1)]
    assert all(each.stdout.startswith(str(state)) for each in done) and not list(state.iterdir())
    assert f"firstfault explain {tmp_path / 'job'}\n" in done[1].stderr
    folders = sorted(path for path in (tmp_path / "job").iterdir() if path.is_dir())
    assert [(path.name, path.stat().st_mode & 0o777) for path in folders] == [
        ("node0.task0.7-0", 0o700),
        ("node1.task1.7-0", 0o700),
    ]
    fault = explain(tmp_path / "job").fault
    assert (fault.cause, fault.rank, fault.host) == ("host-exception", 1, "node1")


def test_a_signal_saves_the_folder_before_the_kill_that_follows(tmp_path, state, monkeypatch):
    code = "import signal, time; signal.signal(15, signal.SIG_IGN); print('step 1', flush=True); time.sleep(100)"
    command, environment = [*RUN, "--out", "job", *python(code)], os.environ | slurm_task(0, tasks=2)
    with subprocess.Popen(command, cwd=tmp_path, env=environment, stdout=-1, start_new_session=True) as task:
        task.stdout.readline()
        task.terminate()
        folder = tmp_path / "job" / "node0.task0.7-0"
        eventually(lambda: (folder / "output.log").exists() and open_run(folder).signals)
        os.killpg(task.pid, 9)
    shutil.rmtree(state)  # as the host's own disk goes with the job
    assert explain(folder.parent).outcome == "inconclusive"  # it may yet be writing a checkpoint
    later = time.time() + 600
    monkeypatch.setattr(time, "time", lambda: later)
    fault = explain(folder.parent).fault
    assert (fault.cause, fault.code, fault.host) == ("killed", "SIGTERM", "node0")


def test_a_task_killed_before_it_saved_is_read_from_its_own_disk(tmp_path, cli):
    code = """import os, pathlib, sys, time
print(sys.argv[1], flush=True)
log = pathlib.Path(os.environ["FIRSTFAULT_RUN"], "output.log")
while not (log.exists() and log.read_text()): time.sleep(0.02)
os.kill(os.getppid(), 9)"""
    cli(
        "run", "--out", "job", *python(code), "RuntimeError: CUDA error: misaligned address", env=slurm_task(0, tasks=1)
    )
    assert not list(tmp_path.glob("job/*/output.log"))
    assert explain(tmp_path / "job").fault.cause == "misaligned-address"


def test_a_second_run_into_one_folder_is_another_attempt(cli, tmp_path):
    cli("run", "--out", "job", *python("raise KeyError('label')"))
    assert cli("run", "--out", "job", "true").returncode == 0
    verdict = explain(tmp_path / "job")
    assert verdict.outcome == "clean" and "KeyError" in verdict.warnings[1].text


@pytest.mark.skipif(not shutil.which("mpirun"), reason="needs Open MPI")
def test_under_mpirun(tmp_path):
    code = "import os, time; time.sleep(100) if os.environ['OMPI_COMM_WORLD_RANK'] == '0' else {}['label']"
    as_root = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    command = ["mpirun", "--oversubscribe", "-n", "2", *RUN, "--out", "job", *python(code)]
    subprocess.run(command, cwd=tmp_path, env=os.environ | as_root, capture_output=True)
    fault = explain(tmp_path / "job").fault
    assert (fault.cause, fault.rank) == ("host-exception", 1)


@pytest.mark.parametrize("launcher", ["srun", "ssh", "docker"])
def test_wrapping_a_launcher_gets_a_warning_first_and_the_right_form(watched, tmp_path, launcher):
    (tmp_path / launcher).write_text("#!/bin/sh\necho started >&2")
    (tmp_path / launcher).chmod(0o700)
    done = watched(f"./{launcher}", "train")
    assert done.stderr.index(f"cannot watch what {launcher} starts") < done.stderr.index("started")
    assert done.verdict["outcome"] == "inconclusive"
    form = done.verdict["next_steps"][0]["command"]
    assert form.startswith(launcher) and "firstfault run" in form


@pytest.mark.parametrize(
    ("environment", "command", "place"),
    [
        ({}, "python train.py", None),
        ({"SLURM_JOB_ID": "7", "SLURM_PROCID": "0"}, "train", None),  # the batch script itself
        (slurm_task(0, tasks=1) | {"SLURM_PTY_PORT": "1"}, "train", None),
        ({"KUBERNETES_SERVICE_HOST": "set-in-every-pod"}, "train", None),
        ({}, "torchrun --nnodes 1 --nproc-per-node 8 train.py", None),
        (slurm_task(3, tasks=4), "torchrun --nnodes 4 train.py", (3, 4)),
        (slurm_task(1, tasks=2) | {"OMPI_COMM_WORLD_RANK": "9", "OMPI_COMM_WORLD_SIZE": "16"}, "train", (9, 16)),
        ({"PMI_RANK": "1", "PMI_SIZE": "2"}, "train", (1, 2)),
        ({"JOB_COMPLETION_INDEX": "5"}, "train", (5, None)),
        ({"PET_NNODES": "8", "PET_NODE_RANK": "2", "WORLD_SIZE": "64"}, "torchrun train.py", (2, 8)),
        ({}, "torchrun --nnodes=2 --node_rank=1 train.py", (1, 2)),
        ({}, "torchrun --nnodes 1:4 train.py", (None, None)),
    ],
)
def test_what_launchers_say(environment, command, place):
    member = membership(environment, command.split())
    assert (member and (member.task, member.tasks)) == place


def test_slurms_host_lists():
    assert host_names("gpu[08-10,12],login,r[1-2]n[3,5]") == [
        *("gpu08", "gpu09", "gpu10", "gpu12", "login"),
        *("r1n3", "r1n5", "r2n3", "r2n5"),
    ]


@given(st.lists(st.tuples(st.integers(0, 990), st.integers(0, 9)), min_size=1, max_size=5))
def test_any_ranges_expand_to_their_hosts(ranges):
    notation = "n[" + ",".join(f"{low:03}-{low + more:03}" for low, more in ranges) + "]"
    assert host_names(notation) == [f"n{low + step:03}" for low, more in ranges for step in range(more + 1)]

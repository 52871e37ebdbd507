"""Threads and processes that are stuck on the host, under `attach` and `run`."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil
import pytest

import firstfault
from firstfault.report.page import as_html
from firstfault.runfolder.folder import SavedRun
from firstfault.runfolder.settings import Settings
from firstfault.runfolder.snapshot import Process, Snapshot, Thread
from firstfault.stacks.proc import ptrace_scope, with_descendants
from firstfault.stacks.take import take_snapshot
from firstfault.workflows.analysis.attached import judge_attached

PROGRAM = Path(__file__).with_name("on_host.py")
STUCK = {
    "lock_order": ("deadlock", "take_first"),
    "own_lock": ("deadlock", "take_first"),
    "forked_lock": ("deadlock", "take_first"),
    "full_pipe": ("deadlock", "full_pipe"),
    "dead_producer": ("host-hang", "dead_producer"),
    "unread_queue": ("host-hang", "unread_queue"),
    "stuck_in_pool": ("host-hang", "read_own_pipe"),
    "stuck_in_executor": ("host-hang", "read_own_pipe"),
    "mutex_with_gil": ("deadlock", "mutex_with_gil"),
    "file_lock": ("host-hang", "file_lock"),
}
WAITING = ["nap", "server", "prompt", "until_signal", "event_loop", "idle_workers", "paused_child"]
WAITING += ["slow_holder", "slow_child", "slow_pool", "slow_writer", "slow_cousin", "until_handler"]

needs_ptrace = pytest.mark.skipif(bool(ptrace_scope()) and os.geteuid() != 0, reason="Yama forbids attaching")


@contextmanager
def started(*command):
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True, start_new_session=True) as child:
        try:
            assert child.stdout.readline() == "ready\n"
            yield child
        finally:
            if child.poll() is None:
                os.killpg(child.pid, signal.SIGKILL)


def scenario(name):
    return started(sys.executable, "-S", PROGRAM, name)


def until(find):
    """The program says that it is ready just before it blocks, so a look may come too soon."""
    for _ in range(20):
        if found := find():
            return found
    raise AssertionError("it never settled")


@pytest.fixture(scope="module")
def verdicts(tmp_path_factory):
    """One snapshot of all the programs, judged one at a time."""

    run = SavedRun(path=tmp_path_factory.mktemp("run"), command=[], cwd="", host="", started=0, settings=Settings())
    with ExitStack() as stack:
        pids = {name: stack.enter_context(scenario(name)).pid for name in [*STUCK, *WAITING]}

        def settled():
            snapshot = take_snapshot(pids.values(), os.environ)
            return not any(process.threads[0].moved for process in snapshot.processes) and snapshot

        everything = until(settled).processes
        trees = {name: [p for p in everything if p.pid in with_descendants([pid])] for name, pid in pids.items()}
    return {n: judge_attached([run], Snapshot(time=0, roots=[pids[n]], processes=own)) for n, own in trees.items()}


@needs_ptrace
@pytest.mark.parametrize("name", STUCK)
def test_a_stuck_program_gets_its_cause_and_line(verdicts, name):
    fault = verdicts[name].fault
    assert fault, verdicts[name].evidence
    assert (fault.cause, fault.source.text.rpartition("# ")[2]) == STUCK[name]


@needs_ptrace
@pytest.mark.parametrize("name", WAITING)
def test_a_program_that_only_waits_is_no_fault(verdicts, name):
    assert verdicts[name].outcome == ("inconclusive" if name == "paused_child" else "clean")
    assert verdicts[name].stacks[0].waits_for


@needs_ptrace
def test_attach_leaves_the_job_running_and_explain_agrees(tmp_path):
    with scenario("mutex_with_gil") as child:
        verdict = until(lambda: (found := firstfault.attach(child.pid, out=tmp_path / "job")).fault and found)
        assert psutil.Process(child.pid).status() == psutil.STATUS_SLEEPING
    assert any("mutex_lock" in frame for frame in verdict.stacks[0].native_frames)
    assert firstfault.explain(tmp_path / "job").fault == verdict.fault
    assert b'id="stacks"' in as_html(verdict)


TWO_MUTEXES = """#include <pthread.h>
#include <stdio.h>
pthread_mutex_t a = PTHREAD_MUTEX_INITIALIZER, b = PTHREAD_MUTEX_INITIALIZER;
pthread_barrier_t both;
void *other(void *x) { pthread_mutex_lock(&b); pthread_barrier_wait(&both); pthread_mutex_lock(&a); return x; }
int main(void) {
    pthread_t thread;
    pthread_barrier_init(&both, 0, 2), pthread_mutex_lock(&a), pthread_create(&thread, 0, other, 0);
    pthread_barrier_wait(&both), puts("ready"), fflush(stdout);
    pthread_mutex_lock(&b);
}
"""


@needs_ptrace
def test_a_c_programs_mutexes_show_their_owners(tmp_path):
    (tmp_path / "locks.c").write_text(TWO_MUTEXES)
    subprocess.run(["cc", "-g", "-pthread", tmp_path / "locks.c", "-o", tmp_path / "locks"], check=True)
    with started(tmp_path / "locks") as child:
        fault = until(lambda: firstfault.attach(child.pid).fault)
    assert (fault.cause, fault.source and fault.source.line) == ("deadlock", 10 if shutil.which("gdb") else None)


def test_where_tracing_is_forbidden_attach_says_how_to_get_the_rest(tmp_path):

    run = SavedRun(path=tmp_path, command=[], cwd="", host="", started=0, settings=Settings())
    process = Process(pid=7, name="python", denied=True, threads=[Thread(id=7, call="kernel:pipe_read")])
    verdict = judge_attached([run], Snapshot(time=0, roots=[7], ptrace_scope=1, processes=[process]))
    assert (verdict.outcome, verdict.stacks[0].waits_for) == ("inconclusive", "a pipe")
    assert verdict.next_steps[0].command.endswith("attach 7") and "ptrace_scope=0" in verdict.next_steps[1].command


@pytest.mark.parametrize("pids", [[], [2**22 + 1], ["train.py"], [-1]])
def test_attach_refuses_what_is_no_process(pids):
    with pytest.raises(ValueError, match="no process"):
        firstfault.attach(pids)


def watched(name, tmp_path, *options):
    command = ["run", "--out", tmp_path / "run", "--json", tmp_path / "v.json", *options, "--"]
    return started(sys.executable, "-m", "firstfault", *command, sys.executable, PROGRAM, name)


def test_hang_after_ends_a_deadlock_and_names_the_thread(tmp_path):
    with watched("lock_order", tmp_path, "--hang-after", "0.5") as child:
        assert child.wait() == -signal.SIGTERM
    verdict = json.loads((tmp_path / "v.json").read_text())
    assert verdict["fault"]["cause"] == "deadlock"
    assert "thread holder" in {group["thread"] for group in verdict["stacks"]}


def test_the_error_that_led_to_a_hang_comes_first():
    verdict = firstfault.run([sys.executable, PROGRAM, "failed_producer"], hang_after=0.5)
    assert (verdict.fault.cause, verdict.stacks[0].waits_for) == ("host-exception", "a queue")


def test_hang_after_leaves_a_waiting_program_alone(tmp_path):
    with watched("prompt", tmp_path, "--hang-after", "0.5") as child:
        times = set()
        while len(times) < 2 and child.poll() is None:  # a stuck job is ended at its second snapshot
            times |= {path.stat().st_mtime_ns for path in tmp_path.glob("run/snapshot.json")}
            time.sleep(0.1)
        errors = child.communicate("go on\n")[1]
    assert (child.returncode, errors.count("\n")) == (0, 1)


def test_plain_run_tells_of_a_stall_and_explains_the_ctrl_c_that_ends_it(tmp_path):
    with watched("read_own_pipe", tmp_path) as child:
        assert any(f"{PROGRAM}:" in line for line in child.stderr)
        assert firstfault.explain(tmp_path / "run").fault.cause == "host-hang"
        assert child.poll() is None
        os.killpg(child.pid, signal.SIGINT)
        child.communicate()
    fault = json.loads((tmp_path / "v.json").read_text())["fault"]
    assert (fault["cause"], fault["source"]["function"]) == ("host-hang", "read_own_pipe")


def test_a_damaged_snapshot_is_a_gap(tmp_path):
    firstfault.run(["true"], out=tmp_path / "run")
    (tmp_path / "run/snapshot.json").write_text('{"version": 1, "time"')
    assert firstfault.explain(tmp_path / "run").outcome == "inconclusive"

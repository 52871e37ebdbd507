"""`firstfault.run`, and the `watch` that other commands build on."""

import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import firstfault
from firstfault.runfolder.settings import Settings
from firstfault.workflows.analysis.run import judge_run
from firstfault.workflows.recording.record import watch
from watching import eventually, is_gone, python


def test_it_returns_a_verdict_and_leaves_the_caller_as_it_was(capfd):
    firstfault.run(["true"])
    caller = psutil.Process()
    before = signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM), caller.num_fds(), caller.children()
    verdict = firstfault.run(["sh", "-c", "echo hello; exit 4"])
    assert (verdict.outcome, verdict.exit_status, capfd.readouterr()) == ("inconclusive", 4, ("hello\n", ""))
    after = signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM), caller.num_fds(), caller.children()
    assert after == before


def test_it_works_from_several_threads_at_once():
    with ThreadPoolExecutor(4) as pool:
        verdicts = pool.map(lambda status: firstfault.run(["sh", "-c", f"exit {status}"]), range(4))
    assert [verdict.exit_status for verdict in verdicts] == [0, 1, 2, 3]


def test_a_command_in_one_string_is_refused():
    with pytest.raises(ValueError, match="list of words"):
        firstfault.run("python train.py")


def test_ctrl_c_reaches_the_caller_once_the_program_has_ended():
    code = """import firstfault, signal
signal.signal(signal.SIGINT, signal.default_int_handler)
try: firstfault.run(["sh", "-c", "echo up; exec sleep 100"])
except KeyboardInterrupt: print("interrupted")"""
    with subprocess.Popen(python(code), stdout=subprocess.PIPE) as caller:
        caller.stdout.readline()
        caller.send_signal(signal.SIGINT)
        assert caller.stdout.read() == b"interrupted\n"


def test_a_silent_watch_keeps_the_output_and_passes_its_variables(capfd):
    run = watch(["sh", "-c", "echo $WORD; echo two >&2"], Settings(variables={"WORD": "one"}), silent=True)
    assert capfd.readouterr() == ("", "")
    assert (run.path / "output.log").read_text() == "one\ntwo\n"


def test_a_time_out_ends_the_whole_tree(tmp_path):
    script = "(setsid sleep 600 & echo $!); env -i sleep 600 & echo $!; trap '' TERM; echo $$; touch \"$0\"; wait"
    up = tmp_path / "up"  # the time limit counts from when `on_start` returns
    command = ["sh", "-c", script, str(up)]
    run = watch(command, Settings(), silent=True, timeout=0.5, on_start=lambda _: eventually(up.exists))
    pids = [int(word) for word in (run.path / "output.log").read_text().split()]
    assert len(pids) == 3 and eventually(lambda: all(map(is_gone, pids)))
    verdict = judge_run(run)
    assert verdict.outcome == "inconclusive" and "had not finished after 0.5 s" in verdict.summary

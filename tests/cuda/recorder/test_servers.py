"""Faults in jobs that go on, are killed, or cannot be rerun at will."""

import json
import os
import shlex
import subprocess
import sys

import pytest

from firstfault import diagnose, explain
from watching import RUN

SERVER = """from driver_program import *
if not os.fork():
    launch(kernel(sys.argv[1]))
    os._exit(cuda.cuCtxSynchronize())
os.wait()
print("serving", flush=True)
sys.stdin.read()
"""
CRASHES = """
    for _ in range(49):
        launch(kernel("fill"))
    cuda.cuCtxSynchronize()
    launch(kernel("crash"))
    sys.exit(cuda.cuCtxSynchronize())
"""


@pytest.fixture
def server(tmp_path, driver_folder):
    """Starts a server whose one worker launches the given kernel, and returns once the worker has ended."""

    def start(kernel):
        (tmp_path / "server.py").write_text(SERVER)
        paths = {"LD_LIBRARY_PATH": str(driver_folder), "PYTHONPATH": str(driver_folder)}
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [*RUN, "--out", "run", sys.executable, "server.py", kernel]
        process = subprocess.Popen(
            command, cwd=tmp_path, env=os.environ | paths, text=True, start_new_session=True, **pipes
        )
        assert process.stdout.readline() == "serving\n"
        return process

    return start


def started_earlier(folder, seconds):
    manifest = json.loads((folder / "run.json").read_text())
    (folder / "run.json").write_text(json.dumps(manifest | {"started": manifest["started"] - seconds}))
    return folder


def commands(verdict):
    return [shlex.split(step.command) for step in verdict.next_steps if step.command]


def test_a_workers_fault_is_told_while_the_server_runs(server, tmp_path):
    with server("crash") as process:
        notice = next(line for line in process.stderr if line.strip())
        assert "crash" in notice and process.poll() is None
        assert explain(tmp_path / "run").fault.kernel == "crash"
        assert process.communicate()[1].count("fault[illegal-address]") == 1
    assert process.returncode == 1


def test_a_healthy_worker_is_not(server):
    with server("fill") as process:
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(3)
        assert process.communicate()[1].startswith("clean")


@pytest.mark.parametrize(("kernel", "outcome"), [("crash", "fault"), ("fill", "inconclusive")])
def test_the_folder_of_a_wrapper_killed_with_sigkill_still_explains(server, tmp_path, kernel, outcome):
    with server(kernel) as process:
        os.killpg(process.pid, 9)
    verdict = explain(tmp_path / "run")
    assert verdict.outcome == outcome
    assert outcome != "fault" or (verdict.fault.kernel, verdict.fault.launched_from.line) == ("crash", 3)


def test_a_rank_that_is_killed_while_it_dumps_is_still_the_cause(watch_script):
    verdict = watch_script("""
        launch(kernel("gather"))
        with open(os.environ["FIRSTFAULT_RUN"] + "/dumps/%d.core" % os.getpid(), "wb") as dump:
            dump.write(b"\\x7fELF")
        os.kill(os.getpid(), 9)
    """)
    fault = verdict["fault"]
    assert (fault["cause"], fault["kernel"], fault["certainty"]) == ("unknown-device-error", "gather", "inferred")


@pytest.mark.parametrize(("kernel", "cause"), [("fill", "unknown-device-error"), ("crash", "illegal-address")])
def test_the_drivers_word_that_it_began_a_dump_counts_only_if_nothing_says_more(watch_script, kernel, cause):
    verdict = watch_script(f"""
        launch(kernel("{kernel}"))
        print("Starting GPU coredump generation", flush=True)
        cuda.cuCtxSynchronize()
        os.kill(os.getpid(), 9)
    """)
    assert verdict["fault"]["cause"] == cause
    assert not any("core dump" in note["text"] for note in verdict["consequences"] + verdict["warnings"])


def test_the_next_step_is_diagnose_for_an_early_fault_and_a_narrow_watch_for_a_late_one(watch_script, tmp_path):
    watch_script(CRASHES, name="my job.py")
    folder = tmp_path / "run"
    assert commands(explain(folder)) == [["firstfault", "diagnose", "--from", str(folder)]]
    late = explain(started_earlier(folder, 9 * 3600))
    assert commands(late) == [
        ["firstfault", "run", flag, "crash", "--", sys.executable, "my job.py"]
        for flag in ("--capture", "--guard-only")
    ]
    assert "1 of the last 50" in late.next_steps[-2].text


def test_diagnose_says_at_once_that_its_budget_cannot_reach_the_fault(watch_script, tmp_path):
    watch_script(CRASHES)
    (tmp_path / "job.py").write_text("open('rerun', 'w')")
    verdict = diagnose(from_run=started_earlier(tmp_path / "run", 9 * 3600))
    assert verdict.fault.kernel == "crash" and not (tmp_path / "rerun").exists()
    assert "came 9 h into the run, and a budget of 10 min cannot reach it" in verdict.warnings[0].text
    assert [words[2] for words in commands(verdict)] == ["--capture", "--guard-only", "--from"]


def test_diagnose_reruns_the_saved_command_and_keeps_a_fault_that_does_not_recur(watch_script, tmp_path, cli):
    watch_script(CRASHES)
    (tmp_path / "job.py").write_text("open('rerun', 'w')")
    done = cli("diagnose", "--from", tmp_path / "run", "--trials", 2, "--writable", tmp_path, "--json", "-", cwd="/")
    verdict = json.loads(done.stdout)
    assert (tmp_path / "rerun").exists() and verdict["fault"]["kernel"] == "crash"
    assert "it did not come again" in verdict["evidence"][-1]["text"]


def test_diagnose_refuses_what_is_no_failed_run(cli):
    cli("run", "--out", "fine", "true")
    for folder, message in (("fine", "no failure to start from"), ("absent", "not a saved run")):
        done = cli("diagnose", "--from", folder)
        assert done.returncode == 2 and message in done.stderr


def test_a_mistyped_kernel_is_not_taken_for_a_clean_run(watch_script):
    verdict = watch_script("launch(kernel('_ZN2ns4fillEPfi'))", options=["--capture", "fil"])
    assert "--capture did nothing: no kernel named fil was launched" in verdict["not_checked"]
    verdict = watch_script("launch(kernel('_ZN2ns4fillEPfi'))", options=["--capture", "ns::fill(float*, int)"])
    assert not any("did nothing" in text for text in verdict["not_checked"])

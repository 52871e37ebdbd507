"""Exit statuses, signals, and what the verdict makes of them."""

import os
import signal
import subprocess

import pytest

from firstfault.judge import judge
from firstfault.model.cause import Cause
from firstfault.model.event import Event, Findings, Witness
from firstfault.model.fault import Fault
from firstfault.recorded.exit_status import add_endings
from firstfault.runfolder.folder import create_run
from firstfault.runfolder.process_tree import Tree
from firstfault.runfolder.settings import Settings
from watching import RUN, python

CRASH = "int main(void) { return *(volatile int *)0; }"
COUNT_SIGNALS = """import signal, sys
number = int(sys.argv[1]); signal.pthread_sigmask(signal.SIG_BLOCK, [number]); print("up", flush=True)
signal.sigwait([number]); print("again" if signal.sigtimedwait([number], 0.5) else "once")"""


def test_a_failure_that_nothing_explains_keeps_its_status_and_is_not_clean(watched):
    done = watched("sh", "-c", "exit 42")
    assert (done.returncode, done.verdict["outcome"], done.verdict["exit_status"]) == (42, "inconclusive", 42)


@pytest.mark.parametrize(
    ("name", "cause"), [("SEGV", "host-crash"), ("ABRT", "host-crash"), ("KILL", "killed"), ("TERM", "killed")]
)
def test_a_death_by_signal_is_passed_on_and_named(watched, name, cause):
    done = watched("sh", "-c", f"ulimit -c 0; kill -{name} $$")
    assert done.returncode == done.verdict["exit_status"] == -signal.Signals[f"SIG{name}"]
    assert (done.verdict["fault"]["cause"], done.verdict["fault"]["code"]) == (cause, f"SIG{name}")


def test_the_output_explains_an_exception(watched):
    fault = watched(*python("print('working'); 1 / 0")).verdict["fault"]
    assert fault["cause"] == "host-exception" and "ZeroDivisionError" in fault["log"]["text"]


@pytest.mark.parametrize("send", [os.kill, os.killpg], ids=["to us alone", "to the group"])
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1])
def test_a_signal_arrives_exactly_once(send, number):
    command = [*RUN, *python(COUNT_SIGNALS), str(int(number))]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, start_new_session=True) as run:
        run.stdout.readline()
        send(run.pid, number)
        output, report = run.communicate()
    assert (output, run.returncode) == (b"once\n", 0)
    assert report.startswith(b"clean")


def test_a_scheduler_that_ends_the_job_is_named_as_outside():
    with subprocess.Popen([*RUN, "sh", "-c", "echo up; exec sleep 100"], stdout=-1, stderr=-1, text=True) as run:
        run.stdout.readline()
        run.terminate()
        _, report = run.communicate()
    assert run.returncode == -signal.SIGTERM
    assert "fault[killed]" in report and "from outside the job" in report


def test_ignored_and_blocked_signals_are_inherited():
    launcher = python(
        "import os, signal, sys; signal.signal(signal.SIGHUP, signal.SIG_IGN);"
        "[signal.signal(number, signal.SIG_DFL) for number in (signal.SIGPIPE, signal.SIGXFSZ)];"
        "signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2]); os.execvp(sys.argv[1], sys.argv[1:])"
    )

    def masks(*prefix):
        shown = subprocess.run([*launcher, *prefix, "grep", "^Sig[BI]", "/proc/self/status"], capture_output=True)
        return [int(line.split()[1], 16) & (2**31 - 1) for line in shown.stdout.splitlines()]

    assert masks(*RUN) == masks() != [0, 0]


def test_a_crash_that_a_script_hides_is_named(watched, compiled):
    compiled("solver", CRASH)
    done = watched("sh", "-c", "ulimit -c 0; RANK=3 ./solver 2>/dev/null || exit 9")
    fault = done.verdict["fault"]
    assert (done.returncode, fault["cause"], fault["rank"]) == (9, "host-crash", 3)
    assert (fault["code"], "solver" in fault["summary"]) == ("SIGSEGV", True)


def test_a_crash_that_the_job_outlives_is_a_warning(watched, compiled):
    compiled("probe", CRASH)
    verdict = watched(*python("import subprocess; subprocess.run('./probe')")).verdict
    assert verdict["outcome"] == "clean" and "probe crashed" in verdict["warnings"][0]["text"]


def test_a_hidden_crash_of_a_process_that_used_a_gpu_is_a_fault(watched):
    worker = 'mkdir -p "$FIRSTFAULT_RUN/processes/$$-0"; ulimit -c 0; kill -SEGV $$'
    done = watched("sh", "-c", 'sh -c "$0" | cat', worker)
    assert (done.returncode, done.verdict["exit_status"], done.verdict["fault"]["cause"]) == (1, 0, "host-crash")


def test_a_program_that_kills_its_own_child_is_clean(watched):
    verdict = watched(*python("import subprocess as s; p = s.Popen(['sleep', '100']); p.kill(); p.wait()")).verdict
    assert (verdict["outcome"], verdict["warnings"]) == ("clean", [])


def test_an_unknown_failure_quotes_the_last_line(watched):
    verdict = watched("sh", "-c", r"printf 'start\n\033[31mno tulips today\033[0m\n\n'; exit 3").verdict
    assert (verdict["outcome"], verdict["evidence"][0]["text"]) == ("inconclusive", "no tulips today")


@pytest.mark.parametrize(("later", "advised"), [("nan", True), ("0.4", False)])
def test_a_loss_that_stays_nan_to_a_clean_exit_gets_advice(watched, later, advised):
    losses = ["0.5", "nan", *[later] * 4]
    verdict = watched(
        "printf", r"step %s loss %s\n", *(str(word) for pair in enumerate(losses) for word in pair)
    ).verdict
    assert any("--numerics" in step["text"] for step in verdict["next_steps"]) == advised


def test_a_crash_is_no_consequence_of_the_kernels_line_about_it(tmp_path):
    run = create_run(["app"], Settings(), tmp_path / "run")
    run.pid, run.exit_status, run.ended = 77, -signal.SIGFPE, run.started
    line = Fault(cause=Cause.HOST_CRASH, summary="app crashed in libm.so", pid=77)
    findings = Findings(events=[Event(fault=line, witness=Witness.SYSTEM_LOG)])
    add_endings(run, Tree(run.path), findings)
    verdict = judge(findings, run.exit_status)
    assert (verdict.summary, verdict.consequences, verdict.warnings) == ("app crashed in libm.so (SIGFPE)", [], [])

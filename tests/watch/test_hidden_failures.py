"""A failure whose status a shell hid is never clean, and the failing commands of a healthy script are no fault."""

import os
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from firstfault.recorded.python_command import python_command
from firstfault.runfolder.process_tree import Entry

USES_TORCH = "import os, sys; sys.modules['jax'] = sys\n"  # any framework counts, and a real one is slow to import
OUT_OF_MEMORY = "raise RuntimeError('CUDA out of memory. Tried to allocate 3.12 GiB.')"
SCRIPTS = {
    "train.py": USES_TORCH + f"if 'small' not in sys.argv: {OUT_OF_MEMORY}",
    "flaky.py": USES_TORCH + f"if not os.path.exists('tried'): open('tried', 'w'); {OUT_OF_MEMORY}",
    "quits.py": USES_TORCH + "sys.exit(3)",
    "killed.py": "import os; os.kill(os.getpid(), 9)",
    "plain.py": "{}['key']",
    "check.py": "import no_such_module",
    "good.py": "print('fine')",
    "refuses.py": "raise SystemExit('no data')",
    "workers.py": """import multiprocessing, sys
if __name__ == '__main__':
    worker = multiprocessing.get_context(sys.argv[1]).Process(target=int, args=sys.argv[2:])
    worker.start(), worker.join()""",
    "chatty.py": USES_TORCH + "while True: print('step')",
    "server.py": USES_TORCH + "import time; open('up', 'w'); time.sleep(100)",
}


@pytest.fixture
def job(watched, tmp_path, monkeypatch):
    for name, source in SCRIPTS.items():
        (tmp_path / name).write_text(source)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    return lambda script, **more: watched("sh", "-c", script, **more)


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("python train.py 2>&1 | tee log", "device-out-of-memory"),
        ("python train.py; echo Job finished successfully", "device-out-of-memory"),
        ("python train.py > log 2>&1; date", "device-out-of-memory"),
        ("python train.py & python good.py & wait", "device-out-of-memory"),
        ("timeout 100 python train.py; python good.py", "device-out-of-memory"),
        ("python -c 'import no_such_module' || echo absent; python train.py | cat", "device-out-of-memory"),
        ("python plain.py 2>&1 | tail -1", "host-exception"),
        ("python check.py; echo done", "host-exception"),
        ("python -c '1 / 0' | cat", "host-exception"),
        ("python killed.py | cat", "killed"),
    ],
)
def test_a_hidden_failure_is_a_fault(job, script, cause):
    done = job(script)
    assert (done.returncode, done.verdict["exit_status"], done.verdict["fault"]["cause"]) == (1, 0, cause)


@pytest.mark.parametrize(
    "script",
    [
        "python quits.py | cat",
        "python quits.py; python good.py",
        "python plain.py; python good.py",
        "python train.py big; python train.py small",
        "python refuses.py; echo done",
        "cp /bin/false app; ./app | tee log",
        "bash -c 'pyhton good.py; echo done'",
        "bash -c './good.py | tee log'",
        "python workers.py fork x",
        "python workers.py spawn x",
    ],
)
def test_a_failure_that_may_have_been_handled_is_inconclusive(job, script):
    done = job(script)
    assert (done.returncode, done.verdict["outcome"]) == (0, "inconclusive")


@pytest.mark.parametrize(
    "script",
    [
        "python -c 'import no_such_module' || echo absent",
        "python -c 'raise OSError(2)' || python good.py",
        "python check.py || python good.py",
        "python refuses.py || python good.py",
        "bash -c 'no-such-module load cuda; python good.py'",
        "python workers.py fork 1",
        "python flaky.py || python flaky.py",
        "python train.py || python train.py small",
        "python good.py | grep absent; cmp good.py plain.py; ls absent; echo done",
        "python chatty.py | head -1",
        "python server.py & while [ ! -e up ]; do sleep 0.02; done; kill -9 $!; wait",
        """python -c 'import subprocess; assert subprocess.call(["python", "train.py"])'; true""",
    ],
)
def test_a_healthy_script_with_a_failing_command_is_clean(job, script):
    done = job(script)
    assert (done.returncode, done.verdict["outcome"]) == (0, "clean")


def test_the_saved_run_gives_the_same_fault(job, cli):
    job("python train.py > log 2>&1; true", options=["--out", "run"])
    assert "fault[device-out-of-memory]" in cli("explain", "run").stdout


@pytest.mark.parametrize(("flag", "told"), [("-I", True), ("-uE", True), ("-u", False)])
def test_a_python_that_keeps_the_hooks_out_is_told(watched, flag, told):
    command = (sys.executable, flag, "-c", "pass", "-I")
    assert any("started with" in text for text in watched(*command).verdict["not_checked"]) == told
    assert ("started with" in watched(*command, options=["--numerics"]).verdict["summary"]) == told


@given(
    st.lists(st.sampled_from([["-u"], ["-I"], ["-X", "dev"], ["-Wignore"]])),
    st.sampled_from([(["a.py"], "a.py"), (["-m", "a"], "a"), (["-c", "a"], None), (["-"], None)]),
    st.lists(st.sampled_from(["-E", "-c", "--lr", "x"])),
)
def test_the_programs_arguments_are_not_taken_for_the_interpreters(options, target, arguments):
    words = [*(word for option in options for word in option), *target[0], *arguments]
    command = python_command(Entry(0, 1, 0, None, 0, "python3", "".join(f"{word}\x1f" for word in words)))
    assert (command.target, command.words[1:]) == (target[1], arguments)
    assert command.flags & {"-I", "-E"} == ({"-I"} if ["-I"] in options else set())

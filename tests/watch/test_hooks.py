"""The hooks reach the whole tree, keep the user's own working, and say where they did not load."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from firstfault import _native
from firstfault.platforms import registry
from firstfault.runfolder.settings import Arming, Settings
from firstfault.watch import environment
from firstfault.workflows.analysis.run import judge_run
from firstfault.workflows.recording import record
from watching import RUN, python

NOTHING = "int main(void) { return 0; }"
IS_HOOKED = "grep -q libfirstfault /proc/self/maps"
STARTER = r"""
#define _GNU_SOURCE
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>
#define WAY(name) if (!strcmp(argv[1], #name))
int main(int argc, char **argv) {
    char *words[] = {"./job", "a", "b", NULL}; int status = 0;
    if (argc > 2) unsetenv("LD_PRELOAD");
    WAY(execl) execl("./job", "./job", "a", "b", NULL);
    WAY(execlp) execlp("job", "job", "a", "b", NULL);
    WAY(execle) execle("./job", "./job", "a", "b", NULL, environ);
    WAY(execv) execv("./job", words);
    WAY(execvpe) execvpe("job", words, environ);
    WAY(fexecve) fexecve(open("job", O_RDONLY), words, environ);
    WAY(posix_spawn) posix_spawn(NULL, "./job", NULL, NULL, words, environ), wait(&status);
    WAY(posix_spawnp) posix_spawnp(NULL, "job", NULL, NULL, words, environ), wait(&status);
    WAY(system) status = system("./job a b");
    WAY(popen) status = pclose(popen("./job a b", "r"));
    return WEXITSTATUS(status);
}"""
WAYS = ["execl", "execlp", "execle", "execv", "execvpe", "fexecve", "posix_spawn", "posix_spawnp", "system", "popen"]


@pytest.fixture
def with_hook(tmp_path, monkeypatch, add_platform):
    """Watches a command with one Python hook armed, and returns the run and its output."""

    def watch(hook_source, *command, **variables):
        (tmp_path / "hook.py").write_text(hook_source)
        monkeypatch.setattr(registry, "PLATFORMS", ())
        add_platform(arm=lambda: lambda *_: Arming(python_hooks=[tmp_path / "hook.py"]))
        monkeypatch.chdir(tmp_path)
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        run = record.watch(command, Settings(), silent=True)
        return run, (run.path / "output.log").read_text()

    return watch


def test_a_python_hook_runs_before_the_users_sitecustomize_and_leaves_no_trace(with_hook, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/sitecustomize.py").write_text("print('mine'); OWNER = 'user'")
    program = python("import sitecustomize, sys; print(sitecustomize.OWNER, sys.path)")
    _, output = with_hook("print('hook')", *program, PYTHONPATH=str(tmp_path / "mine"))
    assert output == "hook\n" + subprocess.check_output(program, text=True)


def test_a_python_hook_reaches_spawned_workers_and_survives_a_replaced_path(with_hook, tmp_path):
    (tmp_path / "job.py").write_text(
        "import multiprocessing, os\nif __name__ == '__main__':\n"
        "    with multiprocessing.get_context('spawn').Pool(1) as pool:\n"
        "        print(pool.apply(eval, ['__import__(\"sys\").hooked']))"
    )
    _, output = with_hook("import sys; sys.hooked = 'yes'", "env", "PYTHONPATH=.", sys.executable, "job.py")
    assert output == "yes\n"


def test_a_failing_python_hook_is_reported_and_harms_nothing(with_hook):
    run, output = with_hook("raise RuntimeError('no luck')", *python("print('fine')"))
    assert (output, run.exit_status) == ("fine\n", 0)
    assert any("RuntimeError: no luck" in gap for gap in judge_run(run).not_checked)


def test_the_users_preload_still_works(watched, compiled):
    source = "#include <time.h>\ntime_t time(time_t *out) { return 1234; }"
    library = compiled("clock.so", source, "-shared", "-fPIC")
    compiled("show", '#include <stdio.h>\n#include <time.h>\nint main(void) { printf("%ld", (long)time(0)); }')
    done = watched("sh", "-c", f"{IS_HOOKED} && ./show", env={"LD_PRELOAD": str(library)})
    assert (done.stdout, done.verdict["outcome"]) == ("1234", "clean")


@pytest.mark.parametrize("prefix", [(), ("env", "ASAN_OPTIONS=detect_leaks=0")], ids=["plain", "own options"])
def test_an_address_sanitizer_build_still_finds_its_overrun(watched, compiled, prefix):
    source = "#include <stdlib.h>\nint main(int n, char **v) { char *volatile p = malloc(4); p[3 * n] = 1; free(p); }"
    program = compiled("asan", source, "-fsanitize=address")
    if subprocess.run(program, capture_output=True).returncode:
        pytest.skip("AddressSanitizer does not work on this kernel")
    assert watched(*prefix, program).verdict["outcome"] == "clean"
    assert "heap-buffer-overflow" in watched(*prefix, program, "overrun").stderr


def test_an_installation_with_a_space_and_a_colon_in_its_path(tmp_path, monkeypatch):
    odd = tmp_path / "my tools:2"
    odd.mkdir()
    recorder = Path(shutil.copy(_native.library("libfirstfault.so"), odd))
    monkeypatch.setattr(environment._native, "library", lambda _name: recorder)
    run = record.watch(["sh", "-c", IS_HOOKED], Settings(), odd / "run folder", silent=True)
    assert (run.exit_status, judge_run(run).outcome) == (0, "clean")


def test_a_run_inside_a_run_starts_from_the_users_environment(watched, tmp_path):
    show = python("import json, os; print(json.dumps(dict(os.environ)))")
    done = watched(*RUN, "--out", "inner", *show, options=["--out", "outer"])
    seen = json.loads(done.stdout)
    assert seen["FIRSTFAULT_RUN"] == str(tmp_path / "inner") and seen["LD_PRELOAD"].count("libfirstfault") == 1
    assert not any(str(tmp_path / "outer") in value for value in seen.values())
    assert done.verdict["outcome"] == "clean"


@pytest.mark.parametrize("launcher", ["env -i", "env -u LD_PRELOAD", "LD_PRELOAD=", "env -u FIRSTFAULT_RUN"])
def test_a_launcher_that_drops_the_hook_is_never_clean(watched, compiled, launcher):
    compiled("job", NOTHING)
    done = watched("sh", "-c", f"{launcher} ./job; true")
    assert (done.returncode, done.verdict["outcome"]) == (0, "inconclusive")
    assert "did not load into ./job" in done.verdict["summary"]


def test_every_way_to_start_a_program_works_and_is_checked(compiled, tmp_path, monkeypatch):
    compiled("starter", STARTER)
    compiled("job", "int main(int count, char **words) { return 10 + count; }")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{tmp_path}")
    for way in WAYS:
        for extra in ([], ["cleared"]):
            run = record.watch(["./starter", way, *extra], Settings(), silent=True)
            reported = any("did not load" in gap for gap in judge_run(run).not_checked)
            assert (way, run.exit_status, reported) == (way, 13, bool(extra))


@pytest.mark.parametrize("command", [("./job",), ("sh", "-c", "./job; true")], ids=["the command", "a child"])
def test_a_static_program_is_never_clean(watched, compiled, command):
    compiled("job", NOTHING, "-static")
    verdict = watched(*command).verdict
    assert verdict["outcome"] == "inconclusive" and "statically linked" in verdict["summary"]


def test_a_static_launcher_of_a_watched_program_is_clean(watched, compiled):
    source = "#include <unistd.h>\nint main(int count, char **words) { execvp(words[1], words + 1); }"
    compiled("launcher", source, "-static")
    assert watched("./launcher", "sh", "-c", "./launcher true").verdict["outcome"] == "clean"


def test_a_compiler_with_a_clean_environment_raises_no_alarm(watched, tmp_path):
    (tmp_path / "kernel.c").write_text(NOTHING)
    code = """import ctypes.util, os, subprocess
subprocess.run(["cc", "-c", "kernel.c"], env={"PATH": os.environ["PATH"]}, check=True)
subprocess.run("uname -m 2>&1 | tr a-z A-Z", shell=True, env={}, check=True)
ctypes.util.find_library("m")"""
    verdict = watched(*python(code)).verdict
    assert (verdict["outcome"], verdict["warnings"]) == ("clean", [])

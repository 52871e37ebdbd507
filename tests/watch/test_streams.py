"""The program's input, output, descriptors and environment are what they would be without us."""

import os
import signal
import subprocess

import psutil
import pytest

from watching import RUN, eventually, is_gone, python


def test_a_clean_run_prints_one_line_and_leaves_nothing(cli, tmp_path, state):
    done = cli("run", "--", "echo", "hello")
    assert (done.returncode, done.stdout) == (0, "hello\n")
    assert done.stderr.startswith("clean: ") and done.stderr.count("\n") == 1
    assert not list(tmp_path.iterdir()) and not list(state.iterdir())


def test_a_file_added_to_the_folder_of_a_clean_run_stays(cli, state):
    assert cli("run", "--", "sh", "-c", 'umask 022; echo mine > "$FIRSTFAULT_RUN/notes"').returncode == 0
    assert [(path.name, path.read_text()) for path in state.glob("*/*")] == [("notes", "mine\n")]


def test_bytes_pass_through_unchanged_and_streams_stay_apart(cli):
    data = bytes(range(256)) * 4096
    done = cli("run", "--", "sh", "-c", "cat; echo aside >&2", input=data, text=False)
    assert done.stdout == data
    assert done.stderr.startswith(b"aside\nclean: ")


def test_streams_that_share_a_destination_keep_their_order(cli):
    program = python("import os\nfor i in range(2000): os.write(1 + i % 2, b'%d\\n' % i)")
    done = cli("run", "--", *program, capture_output=False, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    assert done.stdout.splitlines()[:-1] == [str(i) for i in range(2000)]


def test_the_verdict_starts_on_its_own_line(cli):
    assert cli("run", "--", "sh", "-c", "printf 50%% >&2").stderr.startswith("50%\nclean: ")


def test_options_after_the_command_are_the_programs(cli):
    assert cli("run", "echo", "--out", "x", "--", "--help").stdout == "--out x -- --help\n"


def test_the_program_inherits_our_descriptors_and_no_others(cli, tmp_path):
    with (tmp_path / "extra").open("w") as extra:
        number = extra.fileno()
        listing = python(f"import os; os.write({number}, b'reached'); print(sorted(os.listdir('/proc/self/fd')))")
        plain = subprocess.run(listing, pass_fds=[number], stdin=subprocess.DEVNULL, capture_output=True, text=True)
        assert cli("run", "--", *listing, pass_fds=[number]).stdout == plain.stdout
    assert (tmp_path / "extra").read_text() == "reached" * 2


@pytest.mark.parametrize("closed", ["<&-", ">&-", "2>&-", "<&- >&- 2>&-"])
def test_a_closed_descriptor_stays_closed(closed, tmp_path):
    probe = "for n in 0 1 2; do [ -e /proc/$$/fd/$n ] && open=$open$n; done; echo $open > $0; exit 7"
    for name, prefix in (("plain", ()), ("watched", (*RUN, "--"))):
        command = ["sh", "-c", f'"$@" {closed}', "sh", *prefix, "sh", "-c", probe, name]
        assert subprocess.run(command, cwd=tmp_path, input=b"", capture_output=True).returncode == 7
    assert (tmp_path / "watched").read_text() == (tmp_path / "plain").read_text()


def test_pythons_own_locale_setting_does_not_reach_the_program():
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("LC_", "LANG"))}
    done = subprocess.run([*RUN, "sh", "-c", "echo ${LC_CTYPE-unset}"], env=environment, capture_output=True)
    assert done.stdout == b"unset\n"


def test_a_reader_that_leaves_ends_the_program_and_is_no_fault():
    with subprocess.Popen([*RUN, "yes"], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as run:
        run.stdout.read(10)
        run.stdout.close()
        assert run.stderr.read().startswith(b"clean: ")
    assert run.returncode == -signal.SIGPIPE


def test_a_daemon_neither_holds_us_up_nor_loses_its_output(tmp_path):
    daemon = "(while [ ! -e go ]; do sleep 0.05; done; echo late) & echo early"
    with subprocess.Popen([*RUN, "sh", "-c", daemon], cwd=tmp_path, stdout=-1, stderr=-1, text=True) as run:
        try:
            assert run.wait(60) == 0
        finally:
            (tmp_path / "go").touch()
        output, report = run.communicate()
    assert output == "early\nlate\n"
    assert "left processes running" in report


def test_the_program_outlives_a_killed_watcher_and_the_folder_still_opens(cli, tmp_path):
    script = "echo first; while [ ! -e go ]; do sleep 0.05; done; echo second; touch finished"
    with subprocess.Popen([*RUN, "--out", "run", "sh", "-c", script], cwd=tmp_path, stdout=subprocess.PIPE) as run:
        assert run.stdout.readline() == b"first\n"
        family = psutil.Process(run.pid).children()
        run.kill()
        run.wait()
        (tmp_path / "go").touch()
        assert run.stdout.read() == b"second\n"
    eventually(lambda: all(is_gone(process.pid) for process in family))
    assert (tmp_path / "finished").exists()
    assert (tmp_path / "run/output.log").read_text() == "first\n"
    explained = cli("explain", "run")
    assert explained.returncode == 3 and "or firstfault was killed" in explained.stdout


def test_no_helper_process_is_left():
    with subprocess.Popen([*RUN, "sh", "-c", "echo up; read _"], stdin=-1, stdout=-1, stderr=-1) as run:
        run.stdout.readline()
        family = psutil.Process(run.pid).children()
        run.communicate(b"\n")
    assert len(family) > 1 and not any(psutil.pid_exists(process.pid) for process in family)

"""Output that is redirected to a file or a device: its errors reach the program, and it still counts as evidence."""

import json
import os
import shlex
import signal
import subprocess

import pytest

from watching import RUN, python

FAILS = python("print('working'); 1 / 0")


@pytest.fixture
def shell(tmp_path):
    """Runs a line of shell in which "$@" is the command under `run`. Returns its status and the verdict."""

    def run(line, *command):
        words = ["sh", "-c", line, "sh", *RUN, "--json", "verdict.json", "--", *command]
        done = subprocess.run(words, cwd=tmp_path, capture_output=True, stdin=subprocess.DEVNULL)
        return done.returncode, json.loads((tmp_path / "verdict.json").read_text())

    return run


@pytest.mark.parametrize(
    ("line", "error"),
    [('"$@" >/dev/full', "ENOSPC"), ('ulimit -f 200; "$@" >out', "EFBIG"), ('touch out; "$@" 1<out', "EBADF")],
)
def test_a_failed_write_reaches_the_program_with_its_own_error(shell, line, error):
    code = f"import errno, os\ntry:\n for _ in range(9): os.write(1, bytes(10**5))\nexcept OSError as e: exit(7 * (e.errno == errno.{error}))"  # noqa: E501
    status, verdict = shell(line, *python(code))
    assert status == 7 and verdict["outcome"] != "clean"


def test_the_first_write_to_a_closed_pipe_fails():
    reader, writer = os.pipe()
    os.close(reader)
    assert subprocess.run([*RUN, "echo", "one"], stdout=writer, stderr=subprocess.PIPE).returncode == -signal.SIGPIPE
    os.close(writer)


@pytest.mark.parametrize("redirection", ["> log 2>&1", ">> log 2>&1", "> out 2> log", "1<> log 2>&1"])
def test_a_file_is_evidence_but_not_what_it_held_before(shell, tmp_path, redirection):
    (tmp_path / "log").write_text("-" * 5000 + "\nRuntimeError: CUDA error: an illegal memory access was encountered\n")
    status, verdict = shell(f'"$@" {redirection}', *FAILS)
    assert (status, verdict["fault"]["cause"], verdict["warnings"]) == (1, "host-exception", [])


def test_the_program_can_seek_and_truncate_in_binary_output(shell, tmp_path):
    code = r"import os; os.write(1, b'????\0\xff\r\nrest'); os.pwrite(1, b'RIFF', 0); os.ftruncate(1, 8); os.fsync(1)"
    status, verdict = shell('"$@" > out', *python(code))
    assert (status, verdict["outcome"], (tmp_path / "out").read_bytes()) == (0, "clean", b"RIFF\0\xff\r\n")


def test_a_file_that_another_job_writes_to_is_not_read(shell, tmp_path):
    error = "RuntimeError: CUDA error: an illegal memory access was encountered"
    other = f"while [ ! -e up ]; do sleep 0.02; done; echo {shlex.quote(error)}; touch said"
    program = ("sh", "-c", "touch up; while [ ! -e said ]; do sleep 0.02; done; echo mine; exit 3")
    status, verdict = shell(f'{{ ({other}) & "$@"; }} >> log', *program)
    assert (status, verdict["outcome"]) == (3, "inconclusive")
    assert (tmp_path / "log").read_text() == f"{error}\nmine\n"


def test_output_that_a_relay_lost_is_neither_clean_nor_a_success(shell, tmp_path):
    (tmp_path / "log").write_bytes(bytes(1 << 20))
    line = 'ulimit -f 1024; { sleep 60 2>&1 & "$@"; status=$?; kill $!; exit $status; } >> log'
    status, verdict = shell(line, "echo", "result")
    assert (status, verdict["exit_status"], verdict["outcome"]) == (1, 0, "inconclusive")


def test_a_tee_that_ends_just_after_the_program_is_heard(shell):
    _, verdict = shell('"$@" > log 2>&1', "bash", "-c", f"exec > >(tee copy) 2>&1; {shlex.join(FAILS)}")
    assert verdict["fault"]["cause"] == "host-exception"

"""Every signal reaches the program once, and it starts with the signal settings that it would have had alone."""

import ctypes
import os
import signal
import subprocess

import pytest

from watching import RUN, python

SENT = sorted(signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP})
REPORT = """import signal
every = signal.valid_signals(); signal.pthread_sigmask(signal.SIG_BLOCK, every); print("up", flush=True)
while (info := signal.sigwaitinfo(every)).si_status != 99: print(info.si_signo, info.si_status, flush=True)"""
LAST = signal.SIGRTMAX


def queue(pid, number, value):
    assert ctypes.CDLL(None).sigqueue(pid, int(number), ctypes.c_long(value)) == 0


def start(*prefix):
    command = [*prefix, *RUN, *python(REPORT)]
    run = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, start_new_session=True)
    assert run.stdout.readline() == "up\n"
    return run


def finish(run):
    queue(run.pid, LAST, 99)
    rest, _ = run.communicate()
    assert run.returncode == 0
    return rest


@pytest.mark.parametrize("send", [os.kill, os.killpg], ids=["to us alone", "to the group"])
def test_every_signal_arrives_once(send):
    with start() as run:
        for number in set(SENT) - {LAST}:
            send(run.pid, number)
            assert run.stdout.readline() == f"{number:d} 0\n"
        assert finish(run) == ""


def test_real_time_signals_keep_their_number_order_and_values():
    with start() as run:
        for value in range(1, 6):
            queue(run.pid, signal.SIGRTMIN + 2, value)
        assert finish(run).splitlines() == [f"{signal.SIGRTMIN + 2} {value}" for value in range(1, 6)]


def test_a_signal_that_was_ignored_at_the_start_still_reaches_a_program_that_wants_it():
    with start("sh", "-c", 'trap "" HUP; exec "$@"', "sh") as run:
        run.send_signal(signal.SIGHUP)
        assert finish(run) == "1 0\n"


@pytest.mark.parametrize("ignored", ["", "HUP INT QUIT", "PIPE XFSZ", "CHLD 40"])
def test_the_program_starts_with_the_signals_and_limits_that_it_has_alone(ignored):
    def seen(*prefix):
        script = f'trap "" {ignored or "0"}; ulimit -S -n 200; "$@"; true'
        show = ("grep", "-hE", "^Sig[BI]|^Max", "/proc/self/status", "/proc/self/limits")
        return subprocess.run(["bash", "-c", script, "bash", *prefix, *show], capture_output=True, text=True).stdout

    assert seen(*RUN) == seen() != ""


def test_a_real_time_signal_that_ends_the_program_is_named_as_outside():
    with subprocess.Popen([*RUN, "sh", "-c", "echo up; exec sleep 100"], stdout=-1, stderr=-1, text=True) as run:
        run.stdout.readline()
        run.send_signal(signal.SIGRTMIN + 1)
        _, report = run.communicate()
    assert run.returncode == -(signal.SIGRTMIN + 1) and "from outside the job" in report

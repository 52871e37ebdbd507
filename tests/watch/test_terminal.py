"""Under a real pseudo-terminal, as a user at a shell has it."""

import fcntl
import os
import select
import shlex
import shutil
import signal
import struct
import subprocess
import sys
import termios
from contextlib import suppress

import pytest

from watching import RUN, python

_TAKE_THE_TERMINAL = (
    "import fcntl, os, signal, sys, termios; fcntl.ioctl(0, termios.TIOCSCTTY, 0);"
    "[signal.signal(number, signal.SIG_DFL) for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGTSTP)];"
    "os.execvp(sys.argv[1], sys.argv[1:])"
)


class Terminal:
    def __init__(self, command, folder):
        self.keys, theirs = os.openpty()
        self.resize(30, 100)
        self.screen = b""
        self._matched = 0
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
        environment = {**os.environ, "TERM": "xterm", "PS1": "ready> "}
        self.process = subprocess.Popen(
            [*python(_TAKE_THE_TERMINAL), *command], cwd=folder, env=environment, start_new_session=True, **streams
        )
        os.close(theirs)

    def resize(self, rows, columns):
        fcntl.ioctl(self.keys, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def type(self, text):
        os.write(self.keys, text.encode())

    def expect(self, text):
        while (found := self.screen.find(text.encode(), self._matched)) < 0:
            assert select.select([self.keys], [], [], 60)[0], self.screen
            try:
                self.screen += os.read(self.keys, 4096)
            except OSError:
                pytest.fail(f"no {text!r} in {self.screen!r}")
        self._matched = found + len(text)


@pytest.fixture
def terminal(tmp_path):
    opened = []

    def start(*command):
        opened.append(Terminal(command, tmp_path))
        return opened[-1]

    yield start
    for one in opened:
        os.close(one.keys)
        if one.process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(one.process.pid, signal.SIGKILL)
        one.process.wait()


def test_the_program_sees_a_terminal_and_its_bytes_arrive_as_they_would(terminal):
    code = r"import os; print([os.isatty(n) for n in range(3)], *os.get_terminal_size(), '\033[31mred\r50%')"
    user = terminal(*RUN, *python(code))
    user.expect("clean")
    assert user.screen.startswith(b"[True, True, True] 100 30 \x1b[31mred\r50%\r\n")


def test_a_prompt_shows_before_its_answer_is_read(terminal):
    user = terminal(*RUN, *python("print('hello', input('name? '))"))
    user.expect("name? ")
    user.type("Ada\n")
    user.expect("hello Ada")


def test_a_resized_window_reaches_the_program(terminal):
    code = """import os, signal, time
signal.signal(signal.SIGWINCH, lambda *_: os.write(1, b"%d wide " % os.get_terminal_size().columns))
os.write(1, b"up"); time.sleep(100)"""
    user = terminal(*RUN, *python(code))
    user.expect("up")
    user.resize(30, 77)
    user.expect("77 wide")


def test_modes_set_through_the_output_reach_the_keyboard(terminal):
    code = "import os, tty; tty.setcbreak(1); os.write(1, b'up'); print('got', os.read(0, 1))"
    user = terminal(*RUN, *python(code))
    user.expect("up")
    user.type("q")
    user.expect("got b'q'")


@pytest.mark.parametrize("prelude", ["", "os.setsid()"], ids=["same group", "own group"])
def test_ctrl_c_arrives_exactly_once(terminal, prelude):
    code = f"""import os, signal
{prelude}
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT]); print("up")
signal.sigwait([signal.SIGINT]); print("again" if signal.sigtimedwait([signal.SIGINT], 0.7) else "once")"""
    user = terminal(*RUN, *python(code))
    user.expect("up")
    user.type("\x03")
    user.expect("once")
    assert user.process.wait(60) == 0


def test_ctrl_c_is_no_fault_and_keeps_the_evidence(terminal, state):
    user = terminal(*RUN, *python("import time; print('up'); time.sleep(100)"))
    user.expect("up")
    user.type("\x03")
    user.expect("inconclusive")
    user.expect("interrupted (Ctrl-C)")
    assert user.process.wait(60) == -signal.SIGINT
    (folder,) = state.iterdir()
    assert "KeyboardInterrupt" in (folder / "output.log").read_text()


@pytest.mark.skipif(not shutil.which("bash"), reason="needs a shell with job control")
def test_ctrl_z_stops_the_job_and_fg_continues_it(terminal):
    user = terminal("bash", "--norc", "--noprofile", "+o", "history", "-i")
    user.expect("ready> ")
    user.type(shlex.join([*RUN, sys.executable, "-c", "print('U' + 'P'); print(input().upper())"]) + "\n")
    user.expect("UP")
    user.type("\x1a")
    user.expect("Stopped")
    user.type("fg\n")
    user.expect("firstfault")
    user.type("resumed\n")
    user.expect("RESUMED")
    user.expect("clean")


@pytest.mark.parametrize(
    "wait", ["pass", "select.select([2], [], [])", "p = select.poll(); p.register(2, 1); p.poll()", "E.poll()"]
)
def test_keys_reach_a_program_that_reads_them_from_its_output(terminal, wait):
    code = f"""import os, select, tty
E = select.epoll(); E.register(2, 1); tty.setcbreak(2); os.write(1, b'up'); {wait}; print('got', os.read(2, 1))"""
    user = terminal(*RUN, *python(code))
    user.expect("up")
    user.type("q")
    user.expect("got b'q'")


def test_a_line_read_from_the_output_is_edited_and_echoed_once(terminal):
    user = terminal(*RUN, "sh", "-c", "echo up; tr a-z A-Z <&2")
    user.expect("up")
    user.type("onx\x7fe\ntwo\n\x04")
    user.expect("clean")
    assert b"ONE\r\nTWO\r\n" in user.screen and user.screen.count(b"two") == 1


def test_keys_stay_on_the_real_terminal_for_a_program_that_reads_its_input_late(terminal):
    code = """import os, select, time, tty
tty.setcbreak(1); os.write(1, b'up'); select.select([0], [], []); time.sleep(0.3); print('got', os.read(0, 1))"""
    user = terminal(*RUN, *python(code))
    user.expect("up")
    user.type("q")
    user.expect("got b'q'")


@pytest.mark.parametrize(
    ("tool", "script", "keys"),
    [
        ("less", "seq 1000 | LESS= less", "q"),
        ("more", "seq 1000 | more", "q"),
        ("vim", "seq 1000 | vim -u NONE -i NONE -n -", ":q!\r"),
    ],
)
def test_a_pager_can_be_left_and_restores_the_terminal(terminal, tool, script, keys):
    if not shutil.which(tool):
        pytest.skip(f"needs {tool}")
    user = terminal("sh", "-c", 'stty -g; "$@"; stty -g; echo over', "sh", *RUN, "sh", "-c", script)
    user.expect("\n27")
    user.expect({"less": ":", "more": "More", "vim": "28"}[tool])
    user.type(keys)
    user.expect("over")
    lines = user.screen.splitlines()
    assert lines[0] == lines[-2] and b"clean" in user.screen


@pytest.mark.skipif(not shutil.which("bash"), reason="needs a shell with job control")
def test_a_shell_inside_has_job_control(terminal):
    user = terminal(*RUN, "bash", "--norc", "--noprofile", "+o", "history", "-i")
    user.expect("ready> ")
    user.type("sh -c 'echo U\"\"P; exec sleep 100'\n")
    user.expect("UP")
    user.type("\x1a")
    user.expect("Stopped")
    assert b"no job control" not in user.screen
    user.type("kill -9 %1; exit\nexit\n")

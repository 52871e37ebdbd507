"""Start the program and wait for it, forwarding its signals and output."""

import errno
import os
import queue
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple

from firstfault.model.errors import InputError
from firstfault.runfolder.folder import SavedRun
from firstfault.runfolder.transcript import Transcript
from firstfault.watch.outputs import STDERR, STDOUT, Outputs
from firstfault.watch.passthrough import is_taken_over, wait_for
from firstfault.watch.signals import HARMLESS, STOPS, Caught, CommandLineForwarder, LibraryForwarder
from firstfault.watch.threads import in_background

_TICK_SECONDS = 0.2
_LAST_WORDS_SECONDS = 0.05  # to carry what a stopping program wrote, such as the codes that restore the screen

Stdin = int | IO[bytes] | None
BeforeExec = Callable[[], None] | None


class _Stopped(NamedTuple):
    number: int


class _Ended(NamedTuple):
    status: int | None


class _Hung(NamedTuple):
    pass


class Program:
    """Writes what becomes of the program into `run`, which the caller saves."""

    def __init__(self, run: SavedRun, transcript: Transcript, *, silent: bool, before_exec: BeforeExec = None) -> None:
        self._before_exec = before_exec
        self._run = run
        self._events: queue.SimpleQueue[Caught | _Stopped | _Ended | _Hung] = queue.SimpleQueue()
        self._outputs = Outputs(run, transcript, silent=silent)
        self._forwarder = (CommandLineForwarder if is_taken_over() else LibraryForwarder)(self._events.put)
        self._asked_to_stop = False
        self.before_ending_signal: Callable[[], None] = lambda: None

    def end_as_hung(self) -> None:
        """End the program's whole tree. Any thread may call this."""
        self._events.put(_Hung())

    def run(
        self, environment: Mapping[str, str], stdin: Stdin, timeout: float | None, on_start: Callable[[], object]
    ) -> None:
        try:
            try:
                process = self._start(environment, stdin)
            finally:
                self._outputs.start()
                self._forwarder.start()
            self._run.pid = process.pid
            in_background(lambda: self._report_changes(process.pid))
            try:
                on_start()
                self._run.exit_status = self._attend(process.pid, timeout)
            except BaseException:  # from a signal handler of the Python program that called us
                self._kill_tree(process.pid)
                raise
            finally:
                process.returncode = self._run.exit_status or 0  # reaped here, so `Popen` must not try
                self._run.ended = time.time()
        finally:
            self._forwarder.close()
            self._note_late_signals()
            self._finish_output()

    def _start(self, environment: Mapping[str, str], stdin: Stdin) -> "subprocess.Popen[bytes]":
        steps = [step for step in (self._forwarder.prepare_child, self._before_exec) if step is not None]

        def prepare_child() -> None:
            for step in steps:
                step()

        def start(command: list[str]) -> "subprocess.Popen[bytes]":
            return subprocess.Popen(
                command,
                stdin=stdin,
                stdout=self._outputs.for_program(STDOUT),
                stderr=self._outputs.for_program(STDERR),
                env={**environment, **self._outputs.variables()},
                close_fds=False,
                preexec_fn=prepare_child if steps else None,
            )

        name, *arguments = self._run.command
        try:
            return start([name, *arguments])
        except OSError as error:
            path = shutil.which(name, path=environment.get("PATH"))
            if error.errno == errno.ENOEXEC and path and _is_text(Path(path)):
                return start(["/bin/sh", path, *arguments])  # as a shell does with a script that has no `#!`
            raise _cannot_start(name, path, error) from error

    def _report_changes(self, pid: int) -> None:
        try:
            while os.WIFSTOPPED(status := wait_for(pid)):
                self._events.put(_Stopped(os.WSTOPSIG(status)))
            self._events.put(_Ended(os.waitstatus_to_exitcode(status)))
        except ChildProcessError:  # the Python program that called us reaps all its children
            self._events.put(_Ended(None))

    def _attend(self, pid: int, timeout: float | None) -> int | None:
        began = time.monotonic()
        while True:
            try:
                event = self._events.get(timeout=_TICK_SECONDS)
            except queue.Empty:
                self._forwarder.settle()
                event = None
            self._follow_terminal(pid)
            if isinstance(event, _Ended):
                # A program that answers our SIGTERM with a status of its own has neither passed nor failed.
                ended_by_us = self._run.timed_out_after is not None or self._run.ended_as_hung is not None
                return -signal.SIGTERM if ended_by_us and (event.status or 0) >= 0 else event.status
            if isinstance(event, Caught):
                self._pass_on(event, pid)
            elif isinstance(event, _Stopped):
                self._stop_too(event.number, pid)
            elif isinstance(event, _Hung):
                self._kill_tree(pid)
            if timeout is not None and self._run.timed_out_after is None and time.monotonic() - began > timeout:
                self._run.timed_out_after = timeout
                self._kill_tree(pid)

    def _follow_terminal(self, pid: int) -> None:
        if self._outputs.was_resized():
            # The program may have asked for the size before the stand-in had it.
            with suppress(OSError):
                os.killpg(os.getpgid(pid), signal.SIGWINCH)

    def _pass_on(self, caught: Caught, pid: int) -> None:
        if caught.number in STOPS or caught.number == signal.SIGCONT:
            self._asked_to_stop = caught.number in STOPS
        if caught.number in (signal.SIGINT, signal.SIGTERM):
            self.before_ending_signal()
        self._note(caught)
        self._forwarder.forward(caught, pid)

    def _note(self, caught: Caught) -> None:
        if caught.number not in HARMLESS:
            self._run.signals[caught.name] = caught.time

    def _note_late_signals(self) -> None:
        """A Ctrl-C can end the program before we have heard of it ourselves."""
        while not self._events.empty():
            if isinstance(event := self._events.get(), Caught):
                self._note(event)

    def _stop_too(self, number: int, pid: int) -> None:
        # Whoever pauses the program alone with SIGSTOP will continue it alone, and would leave us stopped.
        if number in STOPS or self._asked_to_stop:
            self._asked_to_stop = False
            time.sleep(_LAST_WORDS_SECONDS)
            if _is_stopped(pid):  # or the job has been continued already, and nobody would wake us
                self._forwarder.stop_with(pid, number if number in STOPS else signal.SIGTSTP)

    def _kill_tree(self, pid: int) -> None:
        from firstfault.children import kill_tree  # psutil is slow to import

        kill_tree(pid, self._run.path)

    def _finish_output(self) -> None:
        try:
            self._outputs.wait()
        except KeyboardInterrupt:  # while a slow reader holds up the last of the output
            self._note(Caught(signal.SIGINT, time.time()))
        self._outputs.close()


def _is_stopped(pid: int) -> bool:
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[0] == b"T"
    return True


def _is_text(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return b"\0" not in file.readline(256)
    return False


def _cannot_start(name: str, found_at: str | None, error: OSError) -> InputError:
    if isinstance(error, FileNotFoundError) and found_at:
        return InputError(
            f"cannot run {name}: its interpreter was not found",
            fix="check its #! line, and that the file does not have Windows line ends",
        )
    if Path(name).is_dir():
        return InputError(f"cannot run {name}: it is a folder")
    if name.endswith(".py") and Path(name).exists():
        return InputError(f"cannot run {name}: it is not a command", fix=f"run it as: python {name}")
    if isinstance(error, FileNotFoundError):
        fix = None
        if Path(name).exists():
            fix = f"for the file in this folder, write ./{name}"
        elif " " in name or "=" in name:
            fix = "give the program and its arguments as separate words; for variables or pipes use env or sh -c"
        return InputError(f"cannot run {name}: command not found", fix=fix)
    fix = f"make it executable: chmod +x {name}" if isinstance(error, PermissionError) and not found_at else None
    return InputError(f"cannot run {name}: {error.strerror}", fix=fix)

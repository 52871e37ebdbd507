"""Forward signals to the program, so that it gets each exactly once.

The program shares our process group. A signal to the group (Ctrl-C, `timeout`, a scheduler) has reached it already, and
one to our process alone has not. The two look the same to us, so a bystander in the group tells them apart.
"""

import os
import select
import signal
import subprocess
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from firstfault.watch.passthrough import ignored_at_start
from firstfault.watch.threads import in_background

_CATCHABLE = frozenset(map(int, signal.valid_signals())) - {signal.SIGKILL, signal.SIGSTOP}
STOPS = frozenset({signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU})
HARMLESS = STOPS | {signal.SIGCHLD, signal.SIGCONT, signal.SIGURG, signal.SIGWINCH}  # they end no process
# A Python handler returns to the instruction that faulted, for ever.
_FAULTS = {signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGTRAP, signal.SIGSYS}
_INTERRUPTIONS = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGTSTP}
_SI_QUEUE = -1
_SENDER_SECONDS = 0.03  # a scheduler signals a job's processes one after another
_ANSWER_SECONDS = 2.0


class Caught(NamedTuple):
    number: int
    time: float
    value: int | None = None  # given to `sigqueue`

    @property
    def name(self) -> str:
        return signal.Signals(self.number).name if self.number < signal.SIGRTMIN else f"signal {self.number}"


def signal_number(name: str) -> int:
    return signal.Signals[name] if name in signal.Signals.__members__ else int(name.split()[-1])


class Bystander:
    """A helper shell in our process group that reports each signal it gets, to detect group-wide signals."""

    def __init__(self, numbers: frozenset[int], prepare: Callable[[], None] | None = None) -> None:
        traps = "".join(f"trap 'echo {number:d}; hit=1' {number:d}; " for number in numbers)
        self._seen: Counter[int] = Counter()
        self._shell = subprocess.Popen(
            ["/bin/sh", "-c", traps + 'while hit=; if read _; then echo .; else [ "$hit" ]; fi; do :; done'],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            preexec_fn=prepare,
        )

    def also_got(self, number: int) -> bool:
        if not self._seen[number]:
            time.sleep(_SENDER_SECONDS)
            with suppress(OSError):
                self._seen.update(int(word) for word in self._ask().split() if word.isdigit())
        if not self._seen[number]:
            # A stop and a SIGCONT discard each other while pending, so the later one may be all that the shell got.
            opposites = STOPS if number == signal.SIGCONT else {signal.SIGCONT} if number in STOPS else set()
            return any(self._seen[other] for other in opposites)
        if number < signal.SIGRTMIN:  # repeats of a real-time signal queue up for us, and merge in the shell
            self._seen[number] -= 1
        return True

    def forget(self) -> None:
        self._seen.clear()

    def dismiss(self) -> None:
        self._shell.kill()
        self._shell.communicate()

    def _ask(self) -> bytes:
        assert self._shell.stdin and self._shell.stdout
        self._shell.stdin.write(b"\n")
        answer = b""
        while b"." not in answer and select.select([self._shell.stdout], [], [], _ANSWER_SECONDS)[0]:
            if not (more := self._shell.stdout.read(4096)):
                break
            answer += more
        return answer


class Forwarder:
    """Takes the signals that come to this process, hands them to `notify`, and passes them on when asked."""

    prepare_child: Callable[[], None] | None = None  # to call between fork and exec

    def __init__(self, notify: Callable[[Caught], None]) -> None:
        self._notify = notify
        self._bystander: Bystander | None = None

    def start(self) -> None:
        """Call once the program has started."""

    def forward(self, caught: Caught, pid: int) -> None:
        to_the_group = self._bystander is not None and self._bystander.also_got(caught.number)
        with suppress(ProcessLookupError, PermissionError):
            if to_the_group:
                if os.getpgid(pid) == pid:  # it has left for a group of its own, which would have been the job's
                    os.killpg(pid, caught.number)
            elif caught.value is None:
                os.kill(pid, caught.number)
            else:
                import ctypes

                ctypes.CDLL(None).sigqueue(pid, caught.number, ctypes.c_long(caught.value))

    def settle(self) -> None:
        """Call when no signal is waiting: repeats may have merged for us and not for the bystander."""
        if self._bystander:
            self._bystander.forget()

    def stop_with(self, pid: int, number: int) -> None:
        """Stop, so that the shell sees its job stop, and take the program along when we are continued."""
        raise NotImplementedError

    def close(self) -> None:
        if self._bystander:
            self._bystander.dismiss()


class CommandLineForwarder(Forwarder):
    """Takes every signal, by blocking them all and waiting. Create it before any thread.

    Unlike a handler, that also gets those that were ignored or blocked at our start, which the program may yet handle,
    and tells a SIGSEGV or SIGCHLD that was sent from one that we caused.
    """

    def __init__(self, notify: Callable[[Caught], None]) -> None:
        super().__init__(notify)
        self._ignored = ignored_at_start()
        self._closing = False
        self._waiter: threading.Thread | None = None
        self._mask = signal.pthread_sigmask(signal.SIG_BLOCK, [])
        with suppress(OSError):  # without a function to call, Python starts it by vfork, which is quicker
            self._bystander = Bystander(_CATCHABLE, self._reset_signals if self._ignored or self._mask else None)
        signal.pthread_sigmask(signal.SIG_BLOCK, _CATCHABLE)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if ignored, it would discard the exit status
        self.prepare_child = self._restore_signals

    def start(self) -> None:
        self._waiter = in_background(self._wait)

    def stop_with(self, pid: int, number: int) -> None:
        # The SIGCONT that wakes us is passed on like any other signal.
        handler = signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
        signal.pthread_sigmask(signal.SIG_BLOCK, [number])
        signal.signal(number, handler)

    def close(self) -> None:
        self._closing = True
        if self._waiter and self._waiter.ident:
            with suppress(ProcessLookupError):
                signal.pthread_kill(self._waiter.ident, signal.SIGURG)
            self._waiter.join()
        while late := signal.sigtimedwait(_CATCHABLE, 0):
            self._take(late)
        # The rest stay blocked: one that was meant for the program must not cost its verdict and status.
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _INTERRUPTIONS - self._mask)
        super().close()

    def _wait(self) -> None:
        while not self._closing:
            self._take(signal.sigwaitinfo(_CATCHABLE))

    def _take(self, info: signal.struct_siginfo) -> None:
        is_about_a_child = info.si_signo == signal.SIGCHLD and info.si_code > 0
        if not is_about_a_child and info.si_pid != os.getpid():
            # The value shares its place with `si_status`.
            self._notify(Caught(info.si_signo, time.time(), info.si_status if info.si_code == _SI_QUEUE else None))

    def _restore_signals(self) -> None:
        for number in (signal.SIGINT, signal.SIGCHLD, *self._ignored):
            signal.signal(number, signal.SIG_IGN if number in self._ignored else signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, self._mask)

    def _reset_signals(self) -> None:
        """A shell cannot trap a signal that is ignored at its start."""
        for number in (signal.SIGINT, *self._ignored):
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])


class LibraryForwarder(Forwarder):
    """Catches the signals that would end or stop the Python program that called us.

    Its own handlers stay in place. Off the main thread Python allows no handlers, and this does nothing.
    """

    def __init__(self, notify: Callable[[Caught], None]) -> None:
        super().__init__(notify)
        self._previous: dict[int, Any] = {}
        if threading.current_thread() is not threading.main_thread():
            return
        defaults = (signal.SIG_DFL, signal.default_int_handler)
        wanted = (_CATCHABLE - HARMLESS - _FAULTS) | {signal.SIGTSTP}
        numbers = frozenset(number for number in wanted if signal.getsignal(number) in defaults)
        with suppress(OSError):
            self._bystander = Bystander(numbers)
        for number in numbers:
            self._previous[number] = signal.signal(number, lambda caught, _frame: notify(Caught(caught, time.time())))
        if signal.getsignal(signal.SIGCHLD) is signal.SIG_IGN:  # which would discard the exit status
            self._previous[signal.SIGCHLD] = signal.signal(signal.SIGCHLD, signal.SIG_DFL)

    def stop_with(self, pid: int, number: int) -> None:
        if number in self._previous:
            handler = signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
            signal.signal(number, handler)
            with suppress(ProcessLookupError, PermissionError):
                (os.killpg if os.getpgid(pid) == pid else os.kill)(pid, signal.SIGCONT)

    def close(self) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)
        super().close()

"""A pseudo-terminal that stands in for the user's terminal as the program's output.

The real one stays the program's controlling terminal and standard input, so job control and most keys need no relay,
and what the user types ahead is left for the shell. Keys are moved only to a process that waits for them on its
output, as `less` does.
"""

import fcntl
import os
import select
import termios
import threading
from contextlib import suppress

from firstfault.watch.threads import in_background

_OUTPUT_FLAGS, _LOCAL_FLAGS, _CHARACTERS = 1, 3, 6
_ADDS_RETURNS = termios.OPOST | termios.ONLCR
_EXTPROC = 0o200000  # input has been edited and echoed already
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.005, 0.5


class StandIn:
    def __init__(self, terminal: int) -> None:
        self._terminal = terminal
        modes = termios.tcgetattr(terminal)
        self.ours, self.theirs = os.openpty()
        self.name = os.ttyname(self.theirs)
        self.device = os.fstat(self.theirs).st_rdev
        termios.tcsetattr(self.ours, termios.TCSANOW, modes)
        self._modes = termios.tcgetattr(self.ours)
        self._lock = threading.RLock()
        self._closed = threading.Event()
        self._resized = False
        self.was_resized()

    def start(self) -> None:
        in_background(self._relay_keys)

    def close(self) -> None:
        """Call before `ours` is closed."""
        with self._lock:
            self.follow()
            self._closed.set()

    def follow(self) -> None:
        """Take the real terminal's size, and give it the modes that the program has set through its output."""
        with self._lock, suppress(OSError, termios.error):
            if self._closed.is_set():
                return
            if (size := _size(self._terminal)) != _size(self.ours):
                fcntl.ioctl(self.ours, termios.TIOCSWINSZ, size)
                self._resized = True
            modes = termios.tcgetattr(self.ours)
            modes[_LOCAL_FLAGS] &= ~_EXTPROC
            if modes != self._modes:
                self._modes = modes
                termios.tcsetattr(self._terminal, termios.TCSADRAIN, modes)

    def was_resized(self) -> bool:
        """Since the last time that this was asked."""
        with self._lock:
            self.follow()
            resized, self._resized = self._resized, False
        return resized

    def as_written(self, output: bytes) -> bytes:
        """Undo the translation of line ends, which the real terminal will do again."""
        self.follow()
        translated = self._modes[_OUTPUT_FLAGS] & _ADDS_RETURNS == _ADDS_RETURNS
        return output.replace(b"\r\n", b"\n") if translated else output

    def _relay_keys(self) -> None:
        try:
            keyboard = _open_without_blocking(self._terminal)
        except OSError:
            return
        with open(keyboard, "rb", buffering=0) as keys, suppress(OSError, termios.error):  # noqa: PTH123
            waiting = select.poll()
            waiting.register(keys, select.POLLIN)
            pause, unread = _FIRST_PAUSE_SECONDS, b""
            # The pause lets a reader of the real terminal go first, and grows while the same keys lie unread.
            while not self._closed.wait(pause):
                before, unread = unread, fcntl.ioctl(keys, termios.FIONREAD, bytes(4))
                pause = min(2 * pause, _LONGEST_PAUSE_SECONDS) if unread == before else _FIRST_PAUSE_SECONDS
                if not waiting.poll(0):
                    waiting.poll(_LONGEST_PAUSE_SECONDS * 1000)
                    pause = _FIRST_PAUSE_SECONDS
                elif self._wants_keys():
                    with suppress(OSError):  # we are in the background
                        self._type(keys.read(1024))
                    pause = _FIRST_PAUSE_SECONDS

    def _wants_keys(self) -> bool:
        from firstfault.watch.terminal_readers import is_being_read

        self.follow()
        known = is_being_read(self.name)
        return not self._modes[_LOCAL_FLAGS] & termios.ICANON if known is None else known

    def _type(self, keys: bytes | None) -> None:
        with self._lock:
            if keys is None or self._closed.is_set():
                return
            modes = termios.tcgetattr(self.ours)
            if modes[_LOCAL_FLAGS] & (termios.ECHO | termios.ICANON):
                modes[_LOCAL_FLAGS] |= _EXTPROC
                termios.tcsetattr(self.ours, termios.TCSANOW, modes)
            os.write(self.ours, keys or modes[_CHARACTERS][termios.VEOF])


def _open_without_blocking(terminal: int) -> int:
    """Anew, since the flag would otherwise be shared with the program's input."""
    flags = os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY
    try:
        return os.open(f"/proc/self/fd/{terminal}", flags)
    except PermissionError:  # after `su`
        return os.open("/dev/tty", flags)


def _size(terminal: int) -> bytes:
    return fcntl.ioctl(terminal, termios.TIOCGWINSZ, bytes(8))

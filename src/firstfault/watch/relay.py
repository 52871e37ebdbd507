"""Forward the program's output to its real destination, and copy it to the transcript."""

import errno
import os
import select
import subprocess
import termios
import threading
import time
from contextlib import suppress

from firstfault.runfolder.transcript import Transcript
from firstfault.watch.terminal import StandIn
from firstfault.watch.threads import in_background

_READ_BYTES = 1 << 16
GRACE_SECONDS = 0.3  # for a `tee` or a worker that ends just after the program
_MOST_BYTES_AFTER_THE_END = 1 << 20  # as much as a pipe can hold
_READER_GONE = (errno.EPIPE, errno.ECONNRESET)

# Waits for its input to close, which our death does too, and then carries the output that arrives on descriptor 2.
_STANDBY = "read _; PATH=$PATH:/bin:/usr/bin; exec cat <&2 2>/dev/null"


class Channel:
    """One pipe or pseudo-terminal, from the program to one of our own descriptors, or to none."""

    def __init__(self, destination: int | None, transcript: Transcript) -> None:
        self.destination = destination
        self.outlived = False  # some process still held it when the program had ended
        self.reader_left = False
        self.write_error: str | None = None
        self.ends_mid_line = False
        self._transcript = transcript
        self.stand_in = _stand_in_for(destination)
        self._ours, self.theirs = (self.stand_in.ours, self.stand_in.theirs) if self.stand_in else os.pipe()
        self._end_notice, self._end_notifier = os.pipe()
        self._standby: subprocess.Popen[bytes] | None = None
        self._thread: threading.Thread | None = None

    def start(self) -> None:
        """Call once the program holds its end, or has failed to start."""
        os.close(self.theirs)
        # Without a reader, a daemon that outlives us would die of SIGPIPE, and so would the program if we crashed.
        with suppress(OSError):
            self._standby = subprocess.Popen(
                ["/bin/sh", "-c", _STANDBY],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL if self.destination is None else self.destination,
                stderr=self._ours,
                cwd="/",
                start_new_session=True,
            )
        self._thread = in_background(self._carry)
        if self.stand_in:
            self.stand_in.start()

    def program_ended(self) -> None:
        os.close(self._end_notifier)

    def finish(self) -> None:
        if self._thread:
            self._thread.join()
        os.close(self._end_notice)

    def _carry(self) -> None:
        held = True  # so that a failure here leaves the rest to the understudy
        try:
            held = self._carry_to_the_end()
            self.outlived = held
        finally:
            if self.stand_in:
                self.stand_in.close()
            os.close(self._ours)
            self._release_standby(needed=held)

    def _carry_to_the_end(self) -> bool:
        """Returns whether more output may still come."""
        watched = select.poll()
        watched.register(self._ours, select.POLLIN)
        watched.register(self._end_notice, select.POLLIN)
        if self.destination is not None:
            watched.register(self.destination, 0)  # to hear at once that its reader has gone
        while self._end_notice not in (ready := dict(watched.poll())):
            self.reader_left = self.destination in ready
            if (self._ours in ready and not self._carry_some()) or self.reader_left:
                return False
        if self.destination is not None:
            watched.unregister(self.destination)
        watched.unregister(self._end_notice)
        deadline, allowance = time.monotonic() + GRACE_SECONDS, _MOST_BYTES_AFTER_THE_END
        while watched.poll(max(0, deadline - time.monotonic()) * 1000):
            if not (carried := self._carry_some()):
                return False
            allowance -= carried
            if allowance < 0 and time.monotonic() > deadline:
                break
        return True

    def _carry_some(self) -> int:
        """Forward some output, and return how many bytes: none once the channel has ended."""
        try:
            data = os.read(self._ours, _READ_BYTES)
        except OSError:  # how a pseudo-terminal ends
            return 0
        if data:
            data = self.stand_in.as_written(data) if self.stand_in else data
            self.ends_mid_line = not data.endswith(b"\n")
            self._transcript.add(self._ours, data)
            self._deliver(data)
        return 0 if self.reader_left else len(data)

    def _deliver(self, data: bytes) -> None:
        while data and self.destination is not None:
            try:
                data = data[os.write(self.destination, data) :]
            except BlockingIOError:
                select.select([], [self.destination], [])
            except OSError as error:
                # Closing our end gives the program its SIGPIPE, or a terminal's EIO. For a full disk that would be
                # the death of a program that lives through it alone.
                if error.errno in _READER_GONE or (self.stand_in and error.errno == errno.EIO):
                    self.reader_left = True
                else:
                    self.write_error = error.strerror
                return

    def _release_standby(self, *, needed: bool) -> None:
        if standby := self._standby:
            if not needed:
                standby.kill()
                standby.wait()
            assert standby.stdin
            standby.stdin.close()
            if needed:
                in_background(standby.wait)


def _stand_in_for(destination: int | None) -> StandIn | None:
    if destination is not None and os.isatty(destination):
        with suppress(OSError, termios.error):  # a container may have no pseudo-terminals to give
            return StandIn(destination)
    return None

"""Show the progress of `diagnose` on the terminal."""

import shutil
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TextIO

from firstfault.report.text import inert

_SECONDS_ON_A_TERMINAL, _SECONDS_IN_A_FILE = 0.25, 10
_CLEAR_LINE = "\r\x1b[K"


class Progress:
    def __init__(self, stream: TextIO | None = None) -> None:
        """With no stream it is silent."""
        self._stream = stream
        self._live = stream is not None and stream.isatty()
        self._shown = time.monotonic()

    def say(self, step: str) -> None:
        self.clear()
        self._write(f"firstfault: {inert(step)}\n")

    def update(self, describe: Callable[[], str]) -> None:
        """Show the current estimate, if it is time to."""
        pause = _SECONDS_ON_A_TERMINAL if self._live else _SECONDS_IN_A_FILE
        if self._stream and time.monotonic() - self._shown >= pause:
            line = f"  {inert(describe())}"
            self._write(_CLEAR_LINE + line[: shutil.get_terminal_size().columns - 1] if self._live else line + "\n")
            self._shown = time.monotonic()

    def clear(self) -> None:
        if self._live:
            self._write(_CLEAR_LINE)

    def _write(self, text: str) -> None:
        if self._stream:
            with suppress(OSError):  # a reader that has gone must not cost the trials
                self._stream.write(text)
                self._stream.flush()


def terminal_progress() -> Progress:
    return Progress(sys.stderr if sys.stderr and sys.stderr.isatty() else None)

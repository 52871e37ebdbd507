"""Give every rerun the same standard input, which is saved so that `--resume` can too."""

import os
import select
import shutil
import stat
import subprocess
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from firstfault.model.errors import InputError, as_input_error
from firstfault.watch.threads import in_background

_BLOCK = 64 << 10
_LARGEST_COPY = 64 << 20  # of a file, for resuming or for a cluster
_POLL_SECONDS = 0.1
_SECONDS_OF_SILENCE = 3


class Stdin:
    def __init__(self, saved: Path, source: int | None = None) -> None:
        """Replay `saved` if it exists, or else the descriptor `source` if that is a file or a pipe.

        A pipe is read only as far as the reruns read it, as it may never end.
        """
        self._saved = saved
        self._file: tuple[str, int] | None = None  # and the offset
        self._pipe: int | None = None
        self._lock = threading.Lock()
        self._failure: OSError | None = None
        mode = 0
        with suppress(OSError):  # it is closed
            mode = 0 if source is None else os.fstat(source).st_mode
        if saved.exists():
            self._file = str(saved), 0
        elif source is not None and stat.S_ISREG(mode):
            with self._saving():
                self._take_file(source)
        elif stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode):
            self._pipe = source

    def _take_file(self, source: int) -> None:
        name, offset = f"/proc/self/fd/{source}", os.lseek(source, 0, os.SEEK_CUR)
        if os.fstat(source).st_size > _LARGEST_COPY and os.access(name, os.R_OK):
            self._file = name, offset
            return
        with os.fdopen(source, "rb", closefd=False) as given, self._saved.open("wb") as copy:
            shutil.copyfileobj(given, copy)
        os.lseek(source, offset, os.SEEK_SET)
        self._file = str(self._saved), 0

    @contextmanager
    def opened(self) -> Iterator[int]:
        """Yield a descriptor for one rerun, at the start of the input."""
        if self._file:
            with Path(self._file[0]).open("rb") as file:
                os.lseek(file.fileno(), self._file[1], os.SEEK_SET)
                yield file.fileno()
        elif self._pipe is None:
            yield subprocess.DEVNULL
        else:
            theirs, ours = os.pipe()
            ended = threading.Event()
            in_background(lambda: self._feed(ours, ended))
            try:
                yield theirs
            finally:
                ended.set()
                os.close(theirs)
            with self._saving():
                if self._failure:
                    raise self._failure

    def whole(self) -> bytes:
        """Return all of it, to send to a cluster. A pipe that stays silent counts as no input."""
        content = b""
        if self._file:
            with self.opened() as file, os.fdopen(file, "rb", closefd=False) as given:
                content = given.read(_LARGEST_COPY + 1)
        elif self._pipe is not None and select.select([self._pipe], [], [], _SECONDS_OF_SILENCE)[0]:
            with os.fdopen(self._pipe, "rb", closefd=False) as given, self._saving():
                self._saved.write_bytes(content := given.read(_LARGEST_COPY + 1))
        if len(content) > _LARGEST_COPY:
            raise InputError(
                f"standard input is over {_LARGEST_COPY >> 20} MiB, which is the most that is sent to a cluster",
                fix="have the command read a file that the workers have: -- sh -c './app < input'",
            )
        return content

    def _feed(self, pipe: int, ended: threading.Event) -> None:
        offset = 0
        with suppress(BrokenPipeError), os.fdopen(pipe, "wb") as out:
            while not ended.is_set():
                try:
                    block = self._block_at(offset)
                except OSError as error:
                    self._failure, block = error, b""
                if block == b"":
                    return
                offset += out.write(block or b"")
                out.flush()

    def _block_at(self, offset: int) -> bytes | None:
        """Return None if no more has come yet."""
        assert self._pipe is not None
        with self._lock:
            if self._saved.exists() and self._saved.stat().st_size > offset:
                with self._saved.open("rb") as saved:
                    return os.pread(saved.fileno(), _BLOCK, offset)
            if select.select([self._pipe], [], [], 0)[0]:
                if block := os.read(self._pipe, _BLOCK):
                    with self._saved.open("ab") as saved:
                        saved.write(block)
                return block
        select.select([self._pipe], [], [], _POLL_SECONDS)
        return None

    def _saving(self) -> AbstractContextManager[None]:
        fix = "make room, or give --out another folder"
        return as_input_error(f"cannot save standard input in {self._saved.parent}", fix=fix)

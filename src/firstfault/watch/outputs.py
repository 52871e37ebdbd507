"""Set up the program's standard output and error (pipe, pseudo-terminal or file), and record write failures."""

import fcntl
import os
import select
import stat
import time
from contextlib import suppress
from pathlib import Path

from firstfault.runfolder.folder import SavedRun
from firstfault.runfolder.transcript import Transcript
from firstfault.watch.output_files import Follower, OutputFile, is_regular_file, other_writers
from firstfault.watch.relay import GRACE_SECONDS, Channel

STDOUT, STDERR = 1, 2
_NAMES = {STDOUT: "standard output", STDERR: "standard error"}


class Outputs:
    """The program keeps our own descriptor where it can, and otherwise gets a channel that leads there.

    Two descriptors that lead to the same place share a route, which keeps their order exactly.
    """

    def __init__(self, run: SavedRun, transcript: Transcript, *, silent: bool) -> None:
        self._run, self._transcript = run, transcript
        self._writers: set[int] = set()  # that still had one of the files as their output at the end
        self._follower: Follower | None = None
        self._routes: dict[int, Channel | OutputFile | None]
        places = [] if silent else [descriptor for descriptor in _NAMES if _was_inherited(descriptor)]
        if silent:
            self._routes = dict.fromkeys(_NAMES, Channel(None, transcript))
        elif len(places) == 2 and os.path.sameopenfile(*places) and all(map(_takes_writes, places)):
            self._routes = dict.fromkeys(places, self._route(STDOUT))
        else:
            self._routes = {descriptor: self._route(descriptor) for descriptor in places}
        routes = dict.fromkeys(self._routes.values())
        self._channels = [route for route in routes if isinstance(route, Channel)]
        self._files = [route for route in routes if isinstance(route, OutputFile)]

    def for_program(self, descriptor: int) -> int | None:
        """None if it inherits ours."""
        route = self._routes.get(descriptor)
        return route.theirs if isinstance(route, Channel) else None

    def variables(self) -> dict[str, str]:
        """For native/recorder/process/job_control.c."""
        stand_in = next((channel.stand_in for channel in self._channels if channel.stand_in), None)
        return {"FIRSTFAULT_TERMINAL": str(stand_in.device)} if stand_in else {}

    def start(self) -> None:
        """Call once the program holds its ends, or has failed to start."""
        for channel in self._channels:
            channel.start()
        self._follower = Follower(self._files)

    def was_resized(self) -> bool:
        resized = [channel.stand_in.was_resized() for channel in self._channels if channel.stand_in]
        return any(resized)

    def wait(self) -> None:
        """Forward the remaining output of a program that has ended."""
        for channel in self._channels:
            channel.program_ended()
        try:
            for channel in self._channels:
                channel.finish()
            deadline = time.monotonic() + GRACE_SECONDS
            while (writers := self._find_writers()) and time.monotonic() < deadline:
                time.sleep(GRACE_SECONDS / 10)
            self._writers = writers
        finally:
            if self._follower:
                self._follower.finish()

    def close(self) -> None:
        self._transcript.close()
        run, errors = self._run, self._routes.get(STDERR)
        run.outlived = any(channel.outlived for channel in self._channels)
        run.reader_left |= any(channel.reader_left for channel in self._channels)
        run.write_error = next((channel.write_error for channel in self._channels if channel.write_error), None)
        run.ends_mid_line = bool(errors and errors.ends_mid_line)
        run.lines_left_out = self._transcript.lines_left_out
        if self._transcript.failure:
            run.gaps.append(f"the program's output could not all be kept: {self._transcript.failure}")
        for file in self._files:
            self._note_fate_of(file)
            file.close()
        for pid in self._writers:
            with suppress(OSError):
                if bytes(run.path) in Path(f"/proc/{pid}/environ").read_bytes():
                    run.outlived = True
                else:
                    run.not_checked.append("whose each line of the output is: another program wrote to the same file")

    def _route(self, descriptor: int) -> Channel | OutputFile | None:
        if not _takes_writes(descriptor):  # so that the first write fails, as it would alone
            self._run.reader_left |= _has_no_reader(descriptor)
            return None
        if _is_device(descriptor):
            self._run.gaps.append(f"the program's {_NAMES[descriptor]} went to a device, and could not be read")
            return None
        with suppress(OSError):
            # In a file that several jobs write to, only a relay tells this one's lines from the others'.
            if is_regular_file(descriptor) and not other_writers(descriptor):
                return OutputFile(descriptor, self._transcript)
        return Channel(descriptor, self._transcript)

    def _note_fate_of(self, file: OutputFile) -> None:
        run, name = self._run, _NAMES[file.descriptor]
        if file.is_on_a_full_disk():
            run.write_error = f"the disk that holds its {name} is full"
        if file.bytes_skipped:
            run.not_checked.append(f"{file.bytes_skipped:,} bytes of {name}, which came faster than they could be read")

    def _find_writers(self) -> set[int]:
        return {pid for file in self._files for pid in other_writers(file.descriptor)}


def _was_inherited(descriptor: int) -> bool:
    """If not, it was closed at our start, and may now be some file of ours."""
    with suppress(OSError):
        return os.get_inheritable(descriptor)
    return False


def _takes_writes(descriptor: int) -> bool:
    return fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDONLY and not _has_no_reader(descriptor)


def _has_no_reader(descriptor: int) -> bool:
    broken = select.poll()
    broken.register(descriptor, 0)
    return bool(broken.poll(0))


def _is_device(descriptor: int) -> bool:
    """One that may refuse a write, unlike /dev/null, and is no terminal."""
    status = os.fstat(descriptor)
    is_special = stat.S_ISCHR(status.st_mode) or stat.S_ISBLK(status.st_mode)
    return is_special and not os.isatty(descriptor) and status.st_rdev != Path(os.devnull).stat().st_rdev

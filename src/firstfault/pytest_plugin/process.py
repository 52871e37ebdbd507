"""Start the watched process in which the tests run, and read its run folder."""

import os
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import suppress
from multiprocessing.connection import Pipe, wait
from pathlib import Path
from typing import Any

import pytest

from firstfault.judge.fold import likeness
from firstfault.model.event import Findings
from firstfault.pytest_plugin import CHANNEL, IMPORT_PATH
from firstfault.pytest_plugin.messages import Briefing
from firstfault.runfolder.folder import SavedRun
from firstfault.runfolder.settings import Settings
from firstfault.watch.change_detector import ChangeDetector
from firstfault.workflows.analysis.run import recorded_findings
from firstfault.workflows.recording.record import watch

_START = "import os, sys; os.chdir({!r}); sys.path[:] = {!r}; import pytest; sys.exit(pytest.main())"


class WatchedProcess:
    def __init__(self, config: pytest.Config, number: int) -> None:
        self._channel, theirs = Pipe()
        # Children that a test forks hold the channel open, so its closing does not show that the process has ended.
        self._ended, ended = Pipe(duplex=False)
        self._started: Future[SavedRun] = Future()
        self._seen: set[object] = set()
        os.set_inheritable(theirs.fileno(), True)
        settings = Settings(guard=config.option.firstfault == "guard", variables={CHANNEL: str(theirs.fileno())})
        if config.getoption("cov_source", None):  # pytest-cov joins all files that are named so
            data_file = Path(os.environ.get("COVERAGE_FILE", ".coverage")).absolute()
            settings.variables["COVERAGE_FILE"] = f"{data_file}.firstfault-{os.getpid()}-{number}"
        invoked = config.invocation_params
        command = [sys.executable, "-c", _START.format(str(invoked.dir), IMPORT_PATH), *map(str, invoked.args)]

        silent = config.getoption("capture", "") != "no"

        def attend() -> None:
            with theirs, ended:
                try:
                    watch(command, settings, silent=silent, on_start=self._started.set_result)
                except Exception as error:
                    if not self._started.done():
                        self._started.set_exception(error)

        self._thread = threading.Thread(target=attend, name="firstfault", daemon=True)
        self._thread.start()
        self.run = self._started.result()
        self._changes = ChangeDetector(self.run.path)
        workerinput, basetemp = getattr(config, "workerinput", None), config.option.basetemp
        # pytest empties the folder that it is given, and an earlier process's files are evidence.
        self.send(Briefing(workerinput, f"{Path(basetemp)}-{number}" if basetemp and number > 1 else basetemp))

    def send(self, message: object) -> None:
        with suppress(ConnectionError):
            self._channel.send(message)

    def messages(self) -> Iterator[Any]:
        """They end when the process has."""
        with suppress(EOFError, OSError):
            while self._channel in wait([self._channel, self._ended]):
                yield self._channel.recv()

    def new_findings(self) -> Findings:
        """What the recording shows that it did not when this was last asked."""
        if not self._changes.has_changed():
            return Findings()
        findings = recorded_findings(self.run)
        events = {(likeness(event), event.time): event for event in findings.events}
        findings.events = [event for key, event in events.items() if key not in self._seen]
        self._seen |= set(events)
        return findings

    def finish(self) -> SavedRun:
        """Let it tear down its fixtures and end."""
        self.send(None)
        for _ in self.messages():
            pass
        self._thread.join()
        self._channel.close()
        self._ended.close()
        return self.run

"""Run the program once under the recorder, in a throwaway view of the files."""

import shutil
import signal
from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec.structs import replace

from firstfault.experiments.isolation.protection import Protection
from firstfault.experiments.isolation.system import call
from firstfault.experiments.isolation.view import View
from firstfault.experiments.running.process import excerpt
from firstfault.experiments.running.stdin import Stdin
from firstfault.runfolder.folder import SavedRun
from firstfault.runfolder.settings import Settings
from firstfault.watch.environment import unwatched_environment
from firstfault.workflows.recording.record import raise_signals, watch

_PR_SET_PDEATHSIG = 1


class Reruns:
    def __init__(self, protection: Protection, stdin: Stdin, folder: Path) -> None:
        """What the recorder writes within `folder` is kept."""
        self._protection, self._stdin, self._folder = protection, stdin, folder

    def watch(
        self,
        command: Sequence[str],
        settings: Settings,
        folder: Path,
        timeout: float,
        on_start: Callable[[SavedRun], object] = lambda _run: None,
    ) -> SavedRun:
        def attempt(view: View) -> SavedRun:
            def enter() -> None:
                view.enter()
                call("prctl", _PR_SET_PDEATHSIG, signal.SIGTERM, 0, 0, 0)

            shutil.rmtree(folder, ignore_errors=True)  # left by a try with another mechanism
            variables = self._protection.variables | settings.variables
            environment = unwatched_environment() | variables
            inside = replace(settings, variables=variables | view.variables(environment))
            with self._stdin.opened() as stdin:
                words = view.command(command, environment)
                run = watch(
                    words,
                    inside,
                    folder,
                    silent=True,
                    timeout=timeout,
                    stdin=stdin,
                    on_start=on_start,
                    before_exec=enter,
                )
            raise_signals(run)
            log = folder / "output.log"
            failed = run.exit_status != 0 and run.timed_out_after is None
            self._protection.check(view, excerpt(log) if log.exists() else b"", failed=failed)
            return run

        return self._protection.run(attempt, shared=[self._folder])

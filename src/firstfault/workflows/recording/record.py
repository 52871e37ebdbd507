"""Run a command once with every platform armed. `run` and `diagnose` are built on it."""

import math
import signal
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from pathlib import Path

from firstfault.model.errors import InputError
from firstfault.model.event import Role
from firstfault.platforms import registry
from firstfault.runfolder.folder import SavedRun, create_run, remove_run
from firstfault.runfolder.kernel_log import KernelLog
from firstfault.runfolder.launcher import Member
from firstfault.runfolder.settings import Settings
from firstfault.runfolder.transcript import Transcript
from firstfault.watch.environment import unwatched_environment, watched_environment
from firstfault.watch.mirror import Mirror
from firstfault.watch.periodic import OnChange, PeriodicTasks
from firstfault.watch.program import BeforeExec, Program, Stdin
from firstfault.watch.retention import remove_expired
from firstfault.watch.signals import signal_number
from firstfault.watch.size_cap import trim
from firstfault.watch.stalls import Assessor, StallWatcher


def watch(
    command: Sequence[str],
    settings: Settings,
    folder: Path | None = None,
    *,
    silent: bool = False,
    timeout: float | None = None,
    stdin: Stdin = None,
    before_exec: BeforeExec = None,
    on_start: Callable[[SavedRun], object] = lambda _run: None,
    on_change: OnChange | None = None,
    assessor: Assessor | None = None,
    member: Member | None = None,
) -> SavedRun:
    """Record one run in `folder`, which must be new or empty, or in the default place.

    `silent` keeps the output without showing it. After `timeout` seconds the program's whole tree is ended.
    `before_exec` is called in the program's process, just before it starts.
    A signal such as Ctrl-C goes to the program and not to the caller: see `raise_signals`.
    With an `assessor`, a stall gets a snapshot, and `settings.hang_after` also ends a job that is stuck on the host.
    A `member` of a job records on local disk, and is saved in a folder of its own below `folder`.
    """
    _check(command, settings)
    folder_is_new = folder is None or not folder.exists()
    run = create_run(list(command), settings, None if member else folder, member)
    if run.default_name:
        remove_expired(run.path.parent)
    kernel_log, mirror, tasks, stalls = KernelLog(run), None, None, None

    def started() -> None:
        assert tasks
        tasks.start()
        if stalls:
            stalls.start()
        on_start(run)

    try:
        mirror = Mirror(run, folder) if member and folder else None
        tasks = PeriodicTasks(run, kernel_log, mirror, on_change)
        base = unwatched_environment()
        failure = "the {} checks could not be set up"
        armings = registry.each(lambda p: p.arm()(run.settings, run.path, base) if p.arm else None, run.gaps, failure)
        environment = watched_environment(run, base, armings)
        program = Program(run, Transcript(run.path, _trouble_in), silent=silent, before_exec=before_exec)
        if assessor:
            stalls = StallWatcher(run, base, assessor, on_saved=tasks.save_at_once, end_job=program.end_as_hung)
            program.before_ending_signal = stalls.before_signal
        program.run(environment, stdin, timeout, started)
    finally:
        if stalls:
            stalls.stop()
        if tasks:
            tasks.stop()
        kernel_log.close()
        if run.pid is not None:
            _save(run, mirror)
        else:
            remove_run(run.path, keep_folder=not folder_is_new and not member)
            if mirror:
                remove_run(mirror.path)
    return run


def _save(run: SavedRun, mirror: Mirror | None) -> None:
    with suppress(OSError):
        trim(run)
    run.save()
    if mirror:
        mirror.finish()


def raise_signals(run: SavedRun) -> None:
    """Give the calling program the signals that were held back from it, so that Ctrl-C stops it too."""
    for name in run.signals:
        signal.raise_signal(signal_number(name))


def _check(command: Sequence[str], settings: Settings) -> None:
    if not command or not command[0]:
        raise InputError("no command to run", fix="firstfault run -- python train.py")
    for flag, kernel in (("--guard-only", settings.guard_only), ("--capture", settings.capture)):
        if kernel is not None and (not kernel or kernel.startswith("-")):
            raise InputError(f"{flag} needs a kernel's name", fix=f"as a verdict gives it: {flag} row_sums")
    if settings.against not in (None, "cpu", "eager"):
        raise InputError(f"cannot check against {settings.against!r}", fix="use --against cpu, or --against eager")
    if settings.trace and settings.capture:
        raise InputError("--capture waits for each launch, which --trace must not", fix="use one of them at a time")
    if settings.trace_from < 0:
        raise InputError(f"--trace-from needs a step, counted from 0, not {settings.trace_from}")
    if settings.hang_after is not None and not 0 < settings.hang_after < math.inf:
        raise InputError(f"--hang-after needs a number of seconds above 0, not {settings.hang_after:g}")


def _trouble_in(log: Path) -> set[Hashable]:
    from firstfault.workflows.analysis.run import scan

    live = (event for event in scan(log).events if event.role is not Role.HINT and not event.outlived)
    return {(event.fault.cause, event.fault.code, event.role) for event in live}

"""Find a failure whose status a shell hid, as behind `| tee` or before a script's last `echo`.

Healthy scripts have failing commands too, so probes, retried commands, small tools such as `grep`, and processes that
the job itself ended do not count. Nor does one whose parent is no shell: a launcher or a test looks at the status.
A `multiprocessing` worker does count, since `join` hides a status as a shell does.
"""

import math
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from firstfault.model.event import Event, Findings, Role, Witness
from firstfault.model.fault import Note, Step
from firstfault.model.tag import Tag
from firstfault.recorded.exit_status import cut_short, death_by_signal
from firstfault.recorded.python_command import python_command
from firstfault.recorded.unhooked import is_helper
from firstfault.runfolder.folder import SavedRun
from firstfault.runfolder.process_tree import SHELLS, Entry, Tree

_SHELL_OFFSET = 128
_LOST_ITS_READER = (120, _SHELL_OFFSET + 13)  # Python's status when its last flush fails, and SIGPIPE
_USERS_DOING = ("BrokenPipeError", "KeyboardInterrupt")
_ANSWERS_TO_A_PROBE = ("ImportError", "ModuleNotFoundError", "PackageNotFoundError", "AssertionError")
_TIDYING_UP = ("mail", "mailx", "sendmail", "rsync", "scp", "sync", "find", "env", "sacct", "scontrol", "seff", "qstat")
_NOT_STARTED = {126: "could not be run", 127: "was not found"}  # by the status that a shell gives
_LATE_OUTPUT_SECONDS = 0.5
_WORKER_EXIT_SECONDS = 60  # from its traceback to its parent's wait
PASS_IT_ON = Step("To make the script fail when its program does, begin it with:", "set -eo pipefail")
_CHECK_WORKERS = Step("To make the program fail when a worker does, check the worker's `exitcode` after `join()`.")


class _Failure(NamedTuple):
    start: Entry
    ending: Entry
    signal: int  # that ended it, or 0
    hidden: Entry  # the ending that the shell saw: this one, or that of a launcher that failed with it
    exception: str  # the unhandled one's type, or nothing
    traceback: str
    is_device_work: bool  # it used a GPU, or imported a framework such as PyTorch
    later_work: list[Entry]  # the programs that started after it, and succeeded

    @property
    def status(self) -> int:
        return _SHELL_OFFSET + self.signal if self.signal else self.ending.number

    @property
    def described(self) -> str:
        command = python_command(self.start)
        who = f"{self.start.name} {Path(command.target).name}" if command and command.target else self.start.name
        how = f"died of {self.exception}" if self.exception else f"ended with status {self.status}"
        return f"{who} {how}, and {self.hidden.name} did not pass that on"

    def covers(self, event: Event) -> bool:
        end = self.hidden.time + _LATE_OUTPUT_SECONDS if self.later_work else math.inf
        return event.time is None or self.start.time <= event.time <= end


def add_hidden_failure(run: SavedRun, tree: Tree, findings: Findings, scan: Callable[[Path], Findings]) -> None:
    """Set the run's `hidden_status`, and leave the events of the failure that it stands for as the ones that count."""
    if run.exit_status != 0 or cut_short(run):
        return
    failures = sorted(_failures(run, tree), key=lambda failure: (not failure.is_device_work, failure.ending.time))
    for failure in failures:
        if _is_probe(failure) or _was_retried(failure):
            continue
        has_error = any(_is_error_of(failure, event) for event in findings.events)
        is_fatal = bool(failure.exception or failure.signal or has_error)
        if is_fatal and (not failure.later_work or (failure.is_device_work and not _ran_again(failure))):
            _blame(failure, failures, findings, scan)
            run.hidden_status = failure.status
            return
        # What followed may have been its fallback, or the next step of a job that is now incomplete.
        if failure.exception or failure.is_device_work or not (failure.later_work or _only_said_no(failure)):
            _add_gap(findings, failure.described, PASS_IT_ON)
    if not findings.gaps and (ending := _last_command_not_started(tree)):
        _add_gap(findings, f"a command {_NOT_STARTED[ending.number]}, and {ending.name} went on", PASS_IT_ON)
    if error := next(_errors_of_dead_workers(tree, findings), None):
        _add_gap(findings, f"a worker process died, and the program went on: {error.fault.summary}", _CHECK_WORKERS)


def can_hide_a_failure(tree: Tree) -> bool:
    """Return whether a shell ran real work as its child, and so decided what became of the status."""
    shells = {start.pid for start in tree.starts if start.name in SHELLS}
    return any(start.parent in shells and _is_work(start) for start in tree.starts)


def _add_gap(findings: Findings, gap: str, step: Step) -> None:
    findings.gaps.insert(0, gap)
    findings.next_steps.append(step)


def _only_said_no(failure: _Failure) -> bool:
    """Tools on the PATH, such as `cmp`, `diff` and `pgrep`, answer a question with status 1."""
    return failure.status == 1 and "/" not in failure.start.text and not python_command(failure.start)


def _last_command_not_started(tree: Tree) -> Entry | None:
    """Return the ending of a command that a shell could not start, if no real work began after it."""
    last_work = max((start.time for start in tree.starts if _is_work(start)), default=0)
    tools = {start.pid for start in tree.starts if not _is_work(start)}
    endings = (each for each in tree.exits if each.number in _NOT_STARTED and each.name.lstrip("-") in SHELLS)
    return next((each for each in endings if each.time > last_work and each.pid not in tools), None)


def _errors_of_dead_workers(tree: Tree, findings: Findings) -> Iterator[Event]:
    """Yield the exceptions that were printed as `multiprocessing` workers, forked or spawned, exited with an error."""
    starts = {start.pid: start for start in tree.starts}
    unhooked = {entry.pid for entry in tree.unhooked}
    errors = [event for event in findings.events if Tag.EXCEPTION in event.tags]
    for ending in tree.exits:
        parent, start = starts.get(ending.parent), starts.get(ending.pid)
        is_worker = parent and python_command(parent) and (not start or "--multiprocessing-fork" in start.detail)
        if is_worker and ending.number == 1 and ending.pid not in unhooked:
            since, until = ending.time - _WORKER_EXIT_SECONDS, ending.time + _LATE_OUTPUT_SECONDS
            yield from (error for error in errors if since <= (error.time or 0) <= until)


def _failures(run: SavedRun, tree: Tree) -> Iterator[_Failure]:
    endings = {entry.pid: entry for entry in tree.exits + tree.deaths if entry.pid != run.pid}
    signals = {entry.pid: entry.number for entry in tree.deaths}
    starts = {entry.pid: entry for entry in tree.starts} if endings else {}
    at_exit = {entry.pid: entry for entry in tree.python_exits}
    work = [start for start in starts.values() if _is_work(start) and start.pid not in endings]
    for pid, ending in endings.items():
        start, last = starts.get(pid), at_exit.get(pid)
        if start is None or not _is_work(start):
            continue
        chain = [ending]
        while (above := endings.get(chain[-1].parent)) and above not in chain:
            chain.append(above)
        ended = {0, *(link.pid for link in chain)}
        was_told_to_end = any(kill.pid in ended and start.time < kill.time < ending.time for kill in tree.kills)
        exception, traceback = (last.text, last.detail) if last else ("", "")
        is_innocent = was_told_to_end or exception in _USERS_DOING or ending.number in _LOST_ITS_READER
        if chain[-1].name.lstrip("-") in SHELLS and not is_innocent:
            is_device_work = pid in tree.device_users or bool(last and last.number)
            later = [other for other in work if other.time > chain[-1].time]
            yield _Failure(start, ending, signals.get(pid, 0), chain[-1], exception, traceback, is_device_work, later)


def _is_work(start: Entry) -> bool:
    return start.name not in (*SHELLS, *_TIDYING_UP) and not is_helper(start)


def _is_probe(failure: _Failure) -> bool:
    """As in `python -c 'import apex' || pip install apex`."""
    command = python_command(failure.start)
    is_an_answer = failure.exception in _ANSWERS_TO_A_PROBE
    if command and command.target is None:
        return bool(failure.later_work) or is_an_answer or not (failure.exception or failure.signal)
    return is_an_answer and bool(failure.later_work) and not failure.is_device_work


def _was_retried(failure: _Failure) -> bool:
    """The same command succeeded later, perhaps with more arguments, such as `--resume`."""
    words = _words(failure.start)
    return any(_words(later)[: len(words)] == words for later in failure.later_work)


def _ran_again(failure: _Failure) -> bool:
    """With other arguments: a second try with a smaller batch, or the next point of a sweep."""
    return any(_words(later)[:2] == _words(failure.start)[:2] for later in failure.later_work)


def _words(start: Entry) -> list[str]:
    command = python_command(start)
    return ["python", *command.words] if command else [start.name]


def _is_error_of(failure: _Failure, event: Event) -> bool:
    roles = (Role.FAULT, Role.ERROR, Role.SUSPECT, Role.SYMPTOM) if failure.is_device_work else (Role.FAULT, Role.ERROR)
    return event.witness is Witness.JOB_LOG and event.role in roles and not event.outlived and failure.covers(event)


def _blame(failure: _Failure, failures: list[_Failure], findings: Findings, scan: Callable[[Path], Findings]) -> None:
    earlier = "".join(other.traceback for other in failures if other.hidden.time < failure.start.time)
    is_in_the_output = False
    for event in findings.events:
        line = (event.fault.log and event.fault.log.text) or ""
        if line and failure.covers(event) and line in failure.traceback:
            event.outlived, is_in_the_output = False, True  # whatever the script printed afterwards
        elif not failure.covers(event) or (line and line in earlier):
            event.outlived |= event.role is not Role.FAULT or event.witness is Witness.JOB_LOG
        elif event.fault.pid == failure.start.pid and Tag.DEATH in event.tags:
            event.outlived = False
    if failure.exception and not is_in_the_output:
        findings.events += _events_in_traceback(failure, scan)
    elif failure.signal and not any(event.fault.pid == failure.start.pid for event in findings.events):
        ending = failure.ending
        findings.events.append(death_by_signal(failure.start.name, failure.signal, pid=ending.pid, time=ending.time))
    for event in findings.events:
        if not event.outlived:
            event.evidence = [*event.evidence, Note(failure.described, "status")]
    if all(event.outlived or event.role is Role.HINT for event in findings.events):
        findings.gaps.insert(0, failure.described)
    findings.next_steps.append(PASS_IT_ON)


def _events_in_traceback(failure: _Failure, scan: Callable[[Path], Findings]) -> list[Event]:
    with tempfile.NamedTemporaryFile("w", suffix=".log", encoding="utf-8", errors="replace") as log:
        log.write(failure.traceback)
        log.flush()
        events = scan(Path(log.name)).events
    for event in events:
        event.fault.log, event.fault.pid, event.time = None, failure.start.pid, failure.ending.time
    return events

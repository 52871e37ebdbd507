"""Turn exit statuses and fatal signals into events."""

import time

from firstfault.model.cause import ABOUT_PEERS, HOST_FAILURES, Cause
from firstfault.model.event import Event, Findings, Role, Witness
from firstfault.model.fault import Fault, Note, Step
from firstfault.model.tag import Tag
from firstfault.model.wording import duration
from firstfault.runfolder.folder import HEARTBEAT_SECONDS, SavedRun
from firstfault.runfolder.process_tree import Entry, Tree

OWN_CLOCK_ERROR = 0.05  # seconds between a process's deed and the watcher's hearing of it

# By Linux's numbers, whatever machine reads the folder.
_CRASHES = {
    4: ("SIGILL", "an illegal instruction"),
    5: ("SIGTRAP", "a trap"),
    6: ("SIGABRT", "an abort"),
    7: ("SIGBUS", "a bus error"),
    8: ("SIGFPE", "an arithmetic error"),
    11: ("SIGSEGV", "a segmentation fault"),
    31: ("SIGSYS", "a forbidden system call"),
}
_KILLS = {
    1: "SIGHUP",
    2: "SIGINT",
    3: "SIGQUIT",
    9: "SIGKILL",
    10: "SIGUSR1",
    12: "SIGUSR2",
    13: "SIGPIPE",
    14: "SIGALRM",
    15: "SIGTERM",
    24: "SIGXCPU",
    25: "SIGXFSZ",
    26: "SIGVTALRM",
    27: "SIGPROF",
    29: "SIGIO",
    30: "SIGPWR",
}
_SIGINT, _SIGKILL, _SIGPIPE = 2, 9, 13
_TERMINATIONS = (15, 1, 24)
_SHELL_OFFSET = 128  # a shell reports a signal's number plus this
_ADVICE = {
    "SIGKILL": "The host's out-of-memory killer and schedulers send SIGKILL: check `dmesg` and the job's limits.",
    "SIGTERM": "Schedulers send SIGTERM at a time limit and to pre-empt a job: check the scheduler's record of it.",
    "SIGHUP": "Its terminal or connection closed. Start long jobs under nohup, tmux or a scheduler.",
    "SIGXCPU": "It used up its CPU time. Raise `ulimit -t` or the scheduler's limit.",
    "SIGXFSZ": "It wrote a file past the size limit. Raise `ulimit -f`.",
}
_SHUTDOWN_SECONDS = 60  # a job that fails this soon after a signal may have failed because of it
_CLOCK_SLACK = 0.5  # the program may answer a signal before the watcher has noted it


def death_by_signal(who: str, number: int, *, pid: int | None, time: float | None) -> Event:
    """A process's death by a signal. It says the least of all accounts of a fault, so any other outranks it."""
    if number in _CRASHES:
        name, meaning = _CRASHES[number]
        fault = Fault(cause=Cause.HOST_CRASH, summary=f"{who} crashed with {meaning} ({name})", code=name, pid=pid)
        advice = "To find the line, run it under gdb, or set PYTHONFAULTHANDLER=1 for a Python program."
    else:
        name = _KILLS.get(number, f"signal {number}")
        fault = Fault(cause=Cause.KILLED, summary=f"{who} was killed by {name}", code=name, pid=pid)
        advice = _ADVICE.get(name, "")
    steps = [Step(advice)] if advice else []
    tags = frozenset({Tag.DEATH})
    return Event(fault=fault, role=Role.SUSPECT, witness=Witness.JOB_LOG, time=time, next_steps=steps, tags=tags)


def cut_short(run: SavedRun) -> bool:
    """Return whether the user ended the program, as with Ctrl-C, so that its status is no sign of a fault."""
    return _interrupted(run) or _lost_its_reader(run) or run.timed_out_after is not None


def add_endings(run: SavedRun, tree: Tree, findings: Findings) -> None:
    """Add how the program and its children ended, and take out the noise that Ctrl-C set off."""
    findings.events += _children_deaths(run, tree, findings.events)
    number = _ending_signal(run)
    if run.exit_status is None:
        findings.gaps.append(_why_no_ending(run))
    elif run.ended_as_hung is not None:
        findings.events = [event for event in findings.events if not _is_shutdown_noise(event, run.ended_as_hung)]
    elif run.timed_out_after is not None:
        since = run.started + run.timed_out_after
        findings.events = [event for event in findings.events if not _is_shutdown_noise(event, since)]
        findings.gaps.insert(0, f"the program had not finished after {run.timed_out_after:g} s, and was ended")
    elif _interrupted(run):
        since = run.signals.get("SIGINT", run.ended or 0) - _CLOCK_SLACK
        findings.events = [event for event in findings.events if not _is_shutdown_noise(event, since)]
        findings.gaps.insert(0, "the program was interrupted (Ctrl-C) before its end")
    elif number and not _lost_its_reader(run) and not _explained(number, run.pid, findings.events):
        findings.events.append(_own_death(run, number))
    _tell_each_crash_once(findings.events)
    if any(Tag.FROM_OUTSIDE in event.tags for event in findings.events) or _answered_a_kill(run, findings):
        _demote_shutdown_noise(findings.events)
    if run.outlived:
        findings.warnings.append(Note("the program left processes running, and what they did later is not checked"))
    if run.write_error:
        findings.gaps.insert(0, f"some of the program's output could not be written: {run.write_error}")


def crashes_of_device_users(tree: Tree, known: list[Event]) -> list[Event]:
    """Those that the recorder's own events do not explain."""
    starts = {start.pid: start for start in tree.starts}
    crashes = (entry for entry in tree.deaths if entry.number in _CRASHES and entry.pid in tree.device_users)
    return [_child_death(e, starts.get(e.pid)) for e in crashes if not _explained(e.number, e.pid, known)]


def _tell_each_crash_once(events: list[Event]) -> None:
    """Merge the kernel log's line and the exit status of one crash. Neither follows from the other."""
    crashes = [event for event in events if event.fault.cause is Cause.HOST_CRASH and event.fault.pid]
    logged = {e.fault.pid: e.fault for e in crashes if e.witness is Witness.SYSTEM_LOG and Tag.DEATH not in e.tags}
    for death in crashes:
        if Tag.DEATH in death.tags and death.role is Role.SUSPECT and (fault := logged.pop(death.fault.pid, None)):
            death.tags |= {Tag.LAST_RESORT}
            fault.code = fault.code or death.fault.code
            fault.summary += f" ({death.fault.code})"


def _why_no_ending(run: SavedRun) -> str:
    if not run.command:
        return "how the program ended is unknown: only its run.json said so"
    if run.ended is not None:
        return "how the program ended is unknown: another part of the calling program collected its status"
    saved = run.last_saved or run.started
    when = f"when its folder was last saved, {duration(saved - run.started)} after its start"
    if _is_abandoned(run):
        return f"the program had not ended {when}: firstfault was killed, or its host went down"
    return f"the program had not ended {when}: it is still running, or firstfault was killed"


def _is_abandoned(run: SavedRun) -> bool:
    return run.ended is None and time.time() - (run.last_saved or run.started) > 3 * HEARTBEAT_SECONDS


def _answered_a_kill(run: SavedRun, findings: Findings) -> bool:
    """A pre-empted job catches the signal, and then fails, or is killed along with us. Adds that first kill."""
    number = next((number for number in _TERMINATIONS if _sent_lately(run, _KILLS[number])), None)
    if number is None or not (run.exit_status or _is_abandoned(run)) or cut_short(run):
        return False
    findings.events.append(_own_death(run, number))
    return True


def _demote_shutdown_noise(events: list[Event]) -> None:
    since = min(event.time or 0 for event in events if Tag.FROM_OUTSIDE in event.tags) - OWN_CLOCK_ERROR
    for event in events:
        if Tag.FROM_OUTSIDE not in event.tags and _is_shutdown_noise(event, since):
            event.role, event.witness = Role.SYMPTOM, Witness.JOB_LOG
            event.tags |= {Tag.VICTIM}


def _own_death(run: SavedRun, number: int) -> Event:
    event = death_by_signal("the program", number, pid=run.pid, time=run.ended)
    if sent := _sent_lately(run, event.fault.code or ""):
        event.time = sent
        event.tags |= {Tag.FROM_OUTSIDE}
        event.fault.cause, event.fault.summary = Cause.KILLED, f"the program was killed by {event.fault.code}"
        event.evidence = [Note(f"the signal came from outside the job, {duration(sent - run.started)} after its start")]
    return event


def _children_deaths(run: SavedRun, tree: Tree, known: list[Event]) -> list[Event]:
    """One event for each program and signal. A crash is a fault in a process that used a GPU, whatever came next."""
    starts = {start.pid: start for start in tree.starts}
    events: dict[str, Event] = {}
    for entry in {entry.pid: entry for entry in tree.deaths}.values():
        if _is_notable(entry, run, tree) and not _explained(entry.number, entry.pid, known):
            event = _child_death(entry, starts.get(entry.pid))
            if entry.pid not in tree.device_users:
                event.outlived = (run.ended or run.last_saved or 0) - entry.time > _SHUTDOWN_SECONDS
            elif run.exit_status == 0:
                event.role, event.witness = Role.FAULT, Witness.SYSTEM_LOG
            if (first := events.setdefault(event.fault.summary, event)) is not event:
                first.count += 1
    return list(events.values())


def _is_notable(death: Entry, run: SavedRun, tree: Tree) -> bool:
    """Healthy programs kill their own children, so a kill counts only where the job's failure may be due to it."""
    if death.number in _CRASHES or run.exit_status == _SHELL_OFFSET + death.number:
        return True
    return bool(run.exit_status) and not cut_short(run) and death.pid in tree.device_users


def _child_death(death: Entry, start: Entry | None) -> Event:
    who = start.name if start else f"a child of {death.name}"
    event = death_by_signal(who, death.number, pid=death.pid, time=death.time)
    event.fault.rank = (start or death).rank
    event.evidence = [Note(f"its parent, {death.name}, was told so when it waited for process {death.pid}")]
    return event


def _ending_signal(run: SavedRun) -> int | None:
    status = run.exit_status or 0
    if status < 0:
        return -status
    # A program may exit with such a status for its own reasons, so it counts only for a signal that is known of.
    number = status - _SHELL_OFFSET
    return number if _sent_lately(run, _KILLS.get(number, "")) or (number == _SIGPIPE and run.reader_left) else None


def _sent_lately(run: SavedRun, name: str) -> float | None:
    sent, last_seen = run.signals.get(name), run.ended or run.last_saved
    return sent if sent and last_seen and last_seen - sent < _SHUTDOWN_SECONDS else None


def _interrupted(run: SavedRun) -> bool:
    return run.exit_status == -_SIGINT or bool(run.exit_status and _sent_lately(run, "SIGINT"))


def _lost_its_reader(run: SavedRun) -> bool:
    return run.reader_left and _ending_signal(run) == _SIGPIPE


def _is_shutdown_noise(event: Event, since: float) -> bool:
    return event.fault.cause in HOST_FAILURES | ABOUT_PEERS and (event.time or 0) >= since


def _explained(number: int, pid: int | None, events: list[Event]) -> bool:
    """A device's dump ends in an abort, a kernel that runs on the CPU in a crash, and a stuck one in a kill."""
    recorded = [event.fault for event in events if event.witness is Witness.RECORDER and event.role is Role.FAULT]
    causes = {fault.cause for fault in recorded if fault.pid in (pid, None)}
    return Cause.DEVICE_HANG in causes if number == _SIGKILL else number in _CRASHES and bool(causes)

"""Find a launch with equal inputs and another output by tracing, capture it, and see whether it is right alone."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from firstfault.capsules.format import Capsule
from firstfault.capsules.request import Mode, Request
from firstfault.model.cause import Action, Cause, Certainty
from firstfault.model.event import Event, Role
from firstfault.model.fault import Note, Step
from firstfault.model.label import Label
from firstfault.model.wording import counted
from firstfault.recorded.launches.digests import digest_of
from firstfault.recorded.launches.pairs import Pair, Tolerance
from firstfault.recorded.launches.search import Search, between, within
from firstfault.runfolder.launch_trace import LaunchTrace, TracedLaunch, read_launch_traces
from firstfault.runfolder.settings import Settings
from firstfault.workflows.analysis.launch_traces import stale_reads, wrong_launch
from firstfault.workflows.diagnosis.locate.session import Session
from firstfault.workflows.replay.trials import Replay

_RUNS, _RUNS_IF_IT_FAILS = 2, 5
_REPEATS = 100
_MOST_BYTES_REPLAYED = 4 << 30


def find_wrong_launch(session: Session) -> tuple[Event, Pair | None] | None:
    """Trace a few runs, which unlike the other steps lets launches overlap. Compare within each, and with the first.

    A race between two launches comes with no pair, since it shows in no launch alone.
    """
    first: list[LaunchTrace] = []
    compared, reserve = 0, session.left(0.6)
    for number in range(_RUNS_IF_IT_FAILS if session.is_thorough else _RUNS):
        if session.left() - session.first_seconds < reserve or not (number or session.start("tracing every launch")):
            break
        run = session.watch(Settings(trace=True, dump=False), session.patience(0.2)).run
        traces = read_launch_traces(run.path)
        searches = [within(trace, Tolerance()) for trace in traces]
        searches += [between(one, other, Tolerance()) for one, other in zip(first, traces, strict=False)]
        if search := next(filter(_has_rare_fault, searches), None):
            event = wrong_launch(search, run, first_run="an earlier run")
            event.next_steps = [step for step in event.next_steps if step.action is not Action.DIAGNOSE]
            return event, None if event.fault.cause is Cause.DATA_RACE else search.wrong[0]
        if run.exit_status and not run.timed_out_after and (races := stale_reads(traces)):
            return replace(races[0], role=Role.FAULT), None
        session.discard(run)
        if not traces or run.timed_out_after or any(search.varying or search.wrong for search in searches):
            return None
        first, compared = first or traces, max(compared, *(len(search.pairs) for search in searches))
    if compared:
        launches = counted(compared, "traced launch", "traced launches")
        session.ruled_out.append(f"equal inputs gave equal outputs in {launches}")
    return None


def _has_rare_fault(search: Search) -> bool:
    """A kernel that is often different is for the step that runs each launch twice, which can tell it from state."""
    if not search.wrong:
        return False
    alike = [pair for pair in search.pairs if pair.other.symbol == search.wrong[0].other.symbol]
    return 2 * sum(bool(pair.differing) for pair in alike) < len(alike)


def capture_wrong_launch(session: Session, launch: TracedLaunch) -> Replay | None:
    if not session.start(f"capturing launch {launch.number:,}"):
        return None
    request = Request(mode=Mode.FIRST, after=launch.number - 1)
    _, found = session.capture(Settings(dump=False, capture=launch.symbol), request, session.patience(0.5))
    if taken := next((taken for taken in found if taken.is_complete), None):
        return session.work_on(taken)
    session.not_checked.append(f"a replay of launch {launch.number:,}, which could not be captured")
    return None


def replay_alone(session: Session, work: Replay, event: Event, pair: Pair) -> bool:
    """Add to the event what the launch gives alone. Return whether it is wrong alone too."""
    repeats = max(min(_REPEATS, _MOST_BYTES_REPLAYED // max(work.capsule.size, 1)), 2)
    if session.start(f"replaying {work.name} alone, {repeats} times"):
        work.run(None, repeats, session.left(0.5))
    if not (outputs := [output for run in work.runs for output in run.outputs]):
        return False
    alone = work.verdict()
    if alone.fault:
        event.evidence.append(Note(alone.fault.summary, Label.ALONE, Certainty.CONFIRMED))
        event.evidence += [note for note in alone.evidence if note.label == Label.REPEATS]
        return True
    runs = f"in all of {counted(len(outputs), 'run')}"
    if not _has_inputs_of(work.capsule, pair.other):
        text = f"it gives one output {runs}, but from other inputs, since the program's differ from run to run"
    elif _gave(work.capsule, outputs[0], pair.usual, pair.differing):
        text = f"it is right {runs}: from the same inputs, it gives the output of launch {pair.usual.number:,}"
    elif _gave(work.capsule, outputs[0], pair.other, pair.differing):
        text = f"it gives this output {runs}, so launch {pair.usual.number:,} was the wrong one"
    else:
        text = f"it gives one output {runs}, which is neither launch's to the bit"
    event.evidence.append(Note(text, Label.ALONE))
    outside = "what an earlier kernel left in local or shared memory, and work on other streams or queues"
    event.next_steps.append(
        Step(f"Look beyond its arguments: at {outside}. To test the device:", "firstfault doctor --test")
    )
    return False


def _has_inputs_of(capsule: Capsule, launch: TracedLaunch) -> bool:
    hashes = {digest_of(np.fromfile(capsule.file(buffer.file), np.uint8), None).before for buffer in capsule.buffers}
    return all(buffer.before in hashes for buffer in launch.memory if not buffer.is_writable)


def _gave(capsule: Capsule, output: Path, launch: TracedLaunch, positions: Iterable[int]) -> bool:
    """Return whether a replay wrote what a traced launch wrote to these of its buffers."""
    digests = [
        digest_of(np.fromfile(capsule.file(buffer.file), np.uint8), np.fromfile(output / buffer.file, np.uint8))
        for buffer in capsule.buffers
        if (output / buffer.file).exists()
    ]
    written = {digest.after for digest in digests} | {digest.changes for digest in digests if digest.changed_words}
    return all({launch.memory[at].after, launch.memory[at].changes} & written for at in positions)

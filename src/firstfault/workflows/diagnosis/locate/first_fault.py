"""Name a launch as the fault, after looking upstream for an earlier launch that spoiled its inputs."""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import compress

import numpy as np

from firstfault.capsules.format import Capsule, CapturedBuffer
from firstfault.capsules.taken import Taken
from firstfault.capsules.upstream import trace_inputs
from firstfault.capsules.variants import variant
from firstfault.model.cause import Certainty, Outcome
from firstfault.model.event import Event
from firstfault.model.fault import Fault, Note, Reproducer
from firstfault.model.verdict import Verdict
from firstfault.workflows.diagnosis.locate.session import Session
from firstfault.workflows.replay.pack import CAPSULE, check_step, keep, size_note
from firstfault.workflows.replay.trials import Replay

_MOST_WRITERS = 8  # launches to check, upstream of one fault
_AT_ONCE = 4  # replays
_WINDOW = 16  # launches that one rerun captures
_LONGEST_CHECK, _SECONDS_FOR_THE_CHAIN = 60.0, 20.0  # after the second, no further writer is begun


def blame(session: Session, before: Verdict, work: Replay, event: Event, *, confirmed: bool = True) -> Verdict:
    """Return the verdict that this launch's `event` is the fault. `before` is what was known of the program."""
    capsule = work.capsule
    capsule.fault = fault = work.placed(event.fault)
    if confirmed and fault.certainty is Certainty.OBSERVED:
        fault.certainty = Certainty.CONFIRMED
    fault.device_name = capsule.device
    keep(capsule, session.folder / CAPSULE, work.checks.expected)
    verdict = Verdict(outcome=Outcome.FAULT, summary=fault.summary, fault=fault, exit_status=before.exit_status)
    verdict.evidence, verdict.next_steps, verdict.comparison = event.evidence, event.next_steps, event.comparison
    verdict.consequences = [Note(f"perhaps: {before.summary}", certainty=Certainty.INFERRED)] if before.fault else []
    verdict.warnings, verdict.not_checked = before.warnings + work.warnings, work.checks.not_checked
    verdict.reproducer = Reproducer(str(capsule.path), confirmed)
    if work.checks.expected:
        session.passed += work.checks.checked
        session.ruled_out += [f"{work.name} passes a check of {what}" for what in work.checks.checked]
    add_capsule(session, verdict, capsule)
    return verdict


def add_capsule(session: Session, verdict: Verdict, capsule: Capsule) -> None:
    session.plan.say("tracing its inputs upstream")
    verdict.evidence += [*trace_inputs(capsule), size_note(capsule)]
    verdict.not_checked += [f"what the capsule lacks: {each}" for each in capsule.missing]
    session.next_steps.insert(0, check_step(capsule))


def blame_upstream(session: Session, before: Verdict, victim: Replay, fault: Fault) -> Verdict | None:
    """Return a verdict on an earlier launch, if its own fault spoiled an input on which `fault` depends."""
    inputs = _written_inputs(victim.capsule)
    if victim.checks.expected:  # a driver that gets it wrong is at fault, whatever the inputs
        return None
    if not inputs or not session.start(f"finding which inputs of {victim.name} its fault depends on"):
        return None
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        inputs = list(compress(inputs, pool.map(partial(_goes_away, session, victim, fault), inputs[:_MOST_WRITERS])))
    if not inputs or not session.start(f"checking the launches that wrote {', '.join(b.name for b in inputs)}"):
        return None
    if not (found := _first_faulty_writer(session, inputs)):
        return None
    work, buffer = found
    event, work.doubts = (work.checks.events + work.doubts)[0], []
    verdict = blame(session, before, work, event)
    spoiled = f"{fault.summary}; it passes with other values in {buffer.name}, which comes from that launch"
    verdict.consequences = [Note(spoiled, certainty=Certainty.CONFIRMED)]
    return verdict


def _written_inputs(capsule: Capsule) -> list[CapturedBuffer]:
    return [buffer for buffer in capsule.buffers if buffer.writer and buffer.writer[1] and buffer.is_input is not False]


def _first_faulty_writer(session: Session, inputs: list[CapturedBuffer]) -> tuple[Replay, CapturedBuffer] | None:
    """Return the earliest faulty launch upstream, with the input that it leads to."""
    waiting = {buffer.writer: buffer for buffer in inputs if buffer.writer}
    captured: dict[tuple[str, int], Taken] = {}
    faulty = None
    deadline = time.monotonic() + min(session.left(0.5), max(_SECONDS_FOR_THE_CHAIN, 3 * session.rerun_seconds))
    for _ in range(_MOST_WRITERS):
        if not waiting or time.monotonic() > deadline:
            break
        _, number = writer = max(waiting, key=lambda each: each[1])
        buffer = waiting.pop(writer)
        work = session.works.get(writer)
        if not (work and (work.checks.checked or work.capsule.is_library)):
            if writer not in captured:
                first = min(other for _, other in (writer, *waiting) if other > number - _WINDOW)
                found = session.capture_launches(max(first - _WINDOW // 4, 1), number)
                captured = {(taken.symbol, taken.row.launch): taken for taken in found}
            work = session.work_on(captured.pop(writer)) if writer in captured else None
            if work and not work.capsule.is_library:
                work.check(None, min(session.left(0.5), _LONGEST_CHECK))
        if not work or work.capsule.is_library:
            continue
        if work.checks.events or work.doubts:
            faulty = work, buffer
        for earlier in _written_inputs(work.capsule):
            if earlier.writer and earlier.writer[1] < number:
                waiting.setdefault(earlier.writer, buffer)
    return faulty


def _goes_away(session: Session, victim: Replay, fault: Fault, buffer: CapturedBuffer) -> bool:
    """Return whether the launch passes with other contents in `buffer`: the writer's right result, or plain ones."""
    writer = session.works.get(buffer.writer) if buffer.writer else None
    right = (
        [folder / each.file for each in writer.capsule.buffers] if writer and (folder := writer.checks.expected) else []
    )
    contents = [file.read_bytes() for file in right if file.stat().st_size == buffer.size]
    contents += [bytes(buffer.size), np.ones(buffer.size // 4 + 1, "<u4").tobytes()[: buffer.size]]
    needs_checker = not any(run.event for run in victim.runs)
    for data in contents:
        work = session.work_on(variant(victim.capsule, session.scratch, {buffer.file: data}))
        if needs_checker:
            work.check(None, min(session.left(0.3), _LONGEST_CHECK))
        else:
            work.run(None, 1, min(session.left(0.3), _LONGEST_CHECK))
        if not work.gaps and not work.event_like(fault):
            return True
    return False

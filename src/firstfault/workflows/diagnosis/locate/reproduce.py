"""Reproduce a located fault: capture its launch, replay and check it, and trace its inputs."""

import math
from concurrent.futures import ThreadPoolExecutor

from msgspec.structs import replace

from firstfault.capsules.format import Capsule
from firstfault.model.cause import BAD_ACCESSES, HANGS, Cause, Certainty
from firstfault.model.event import Event, Findings
from firstfault.model.fault import Fault, Note, Reproducer
from firstfault.model.tag import Tag
from firstfault.model.verdict import Verdict
from firstfault.model.wording import rounded_size
from firstfault.platforms.api import Checked
from firstfault.workflows.diagnosis.locate.first_fault import add_capsule, blame, blame_upstream
from firstfault.workflows.diagnosis.locate.not_reproduced import look_outside, try_serialised
from firstfault.workflows.diagnosis.locate.recapture import capture_again
from firstfault.workflows.diagnosis.locate.session import Session, Watched
from firstfault.workflows.replay.pack import CAPSULE, FAILING, pack
from firstfault.workflows.replay.trials import Replay, is_alike

_HANG_SECONDS = 20  # for the replay of a launch that never ended
_SPOILERS = (Cause.DATA_RACE, Cause.UNINITIALIZED_READ)  # they make wild indices that a checker's own run may not have


def reproduce(session: Session, seen: Watched) -> Verdict:
    verdict, fault = seen.verdict, seen.verdict.fault
    assert fault is not None
    taken = capture_again(session, seen, fault)
    if taken is None:
        return verdict
    capsule = pack(taken, session.folder / CAPSULE, fault)
    verdict.reproducer = Reproducer(str(capsule.path))
    was_unnamed = fault.kernel is None
    if was_unnamed and taken.row.state in FAILING:
        fault.kernel, fault.launched_from = capsule.kernel, capsule.launched_from
    work = _replay_and_check(session, capsule, fault)
    event = work.event_like(fault)
    if event and (earlier := blame_upstream(session, verdict, work, fault)):
        return earlier
    if cause := _cause_within(work, fault):
        cause.evidence.append(Note(fault.summary, "effect"))
        found = blame(session, replace(verdict, fault=None), work, cause)
        found.consequences = verdict.consequences
        return found
    if event and capsule.missing and not _at_the_same_place(fault, event.fault):
        verdict.evidence.append(Note(f"alone, {_with_line(event.fault)}, perhaps for what its capsule lacks", "replay"))
    elif event:
        verdict.reproducer.confirmed = True
        # A far access can land right beside another buffer. The checker knows which one it started from.
        if was_misplaced := _is_another_buffer(capsule, fault, event.fault):
            fault.buffer, verdict.evidence = None, []
        verdict.fault = capsule.fault = _sharpened(fault, event.fault)
        verdict.summary = verdict.fault.summary = (event.fault if was_unnamed or was_misplaced else fault).summary
        how = "alone" if any(run.event for run in work.runs) else "alone under the checker"
        added = [note for note in event.evidence if not any(note.text in old.text for old in verdict.evidence)]
        added = [replace(n, label="checker") if any(o.label == n.label for o in verdict.evidence) else n for n in added]
        verdict.evidence += [Note(f"{how}, {event.fault.summary}", "replay", Certainty.CONFIRMED), *added]
        capsule.seal()
        # The capture has faithfully kept an input that may have been only half made.
        if any(buffer.writer_may_overlap for buffer in capsule.buffers):
            verdict.evidence += try_serialised(session, seen, work.name)
    elif work.runs and not work.events:
        verdict.evidence += look_outside(session, seen, work, had_failed=taken.row.state in FAILING)
    others = [event for event in work.events if not is_alike(event.fault, fault)]
    verdict.evidence += [Note(_with_line(event.fault), "alone, also") for event in others[:1]]
    verdict.warnings += work.warnings
    session.not_checked += work.gaps
    session.next_steps += work.obstacles.next_steps
    verdict.not_checked = work.checks.not_checked if work.checks.checked else verdict.not_checked
    add_capsule(session, verdict, capsule)
    return verdict


def _replay_and_check(session: Session, capsule: Capsule, fault: Fault) -> Replay:
    work = session.work_on(capsule)
    size = rounded_size(capsule.size)
    if not session.start(f"replaying {work.name} alone ({size}), and checking it for the line and thread"):
        return work
    with ThreadPoolExecutor() as pool:
        timeout = min(session.left(0.7), _HANG_SECONDS if fault.cause in HANGS else math.inf)
        for job in [pool.submit(work.run, None, 1, timeout), pool.submit(work.check, None, timeout)]:
            job.result()
    if fault.cause in HANGS and work.runs and not work.checks.events:  # it hung under the checker too
        work.checks, work.obstacles = Checked(), Findings()
    return work


def _cause_within(work: Replay, fault: Fault) -> Event | None:
    """Return the checker's first finding, if the launch's own fault is only what the device made of that."""
    first = next(iter(work.checks.events), None)
    if first and (
        Tag.DIVERGENT_BARRIER in first.tags or (fault.cause in BAD_ACCESSES and first.fault.cause in _SPOILERS)
    ):
        return first
    return None


def _at_the_same_place(fault: Fault, other: Fault) -> bool:
    if fault.pc_offset is not None and other.pc_offset is not None:
        return fault.pc_offset == other.pc_offset
    return bool(fault.source and other.source and fault.source.line == other.source.line)


def _is_another_buffer(capsule: Capsule, fault: Fault, exact: Fault) -> bool:
    names = {each.buffer.name for each in (fault, exact) if each.buffer}
    return len(names) == 2 and names <= {buffer.name for buffer in capsule.buffers} and exact.thread is not None


def _sharpened(fault: Fault, exact: Fault) -> Fault:
    """The program's fault, with the place that the replay gave."""
    fault = replace(fault, certainty=Certainty.CONFIRMED, buffer=fault.buffer or exact.buffer)
    if exact.thread:
        fault.block, fault.thread = exact.block, exact.thread
    if exact.source and not (fault.source and fault.source.line == exact.source.line):
        fault.source, fault.listing = exact.source, exact.listing
    if exact.pc_offset is not None and exact.pc_offset != fault.pc_offset:
        fault.pc_offset, fault.instruction = exact.pc_offset, exact.instruction
        fault.listing = exact.listing
    return fault


def _with_line(fault: Fault) -> str:
    return f"{fault.summary}, at {fault.source}" if fault.source else fault.summary

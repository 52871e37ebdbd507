"""Reproduce a located fault: capture its launch, replay and check it, and trace its inputs."""

from concurrent.futures import ThreadPoolExecutor

from msgspec.structs import replace

from firstfault.capsules.format import Capsule
from firstfault.capsules.upstream import trace_inputs
from firstfault.model.cause import HANGS, Certainty
from firstfault.model.fault import Fault, Note, Reproducer
from firstfault.model.verdict import Verdict
from firstfault.model.wording import rounded_size
from firstfault.workflows.diagnosis.locate.not_reproduced import look_outside, try_serialised
from firstfault.workflows.diagnosis.locate.recapture import capture_again
from firstfault.workflows.diagnosis.locate.session import Session, Watched
from firstfault.workflows.replay.pack import CAPSULE, FAILING, check_step, pack, replayer_of, size_note
from firstfault.workflows.replay.trials import Replay, is_alike

_HANG_SECONDS = 20  # for the replay of a launch that never ended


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
    if event and capsule.missing and not _at_the_same_place(fault, event.fault):
        verdict.evidence.append(Note(f"alone, {_with_line(event.fault)}, perhaps for what its capsule lacks", "replay"))
    elif event:
        verdict.reproducer.confirmed = True
        verdict.fault = capsule.fault = _sharpened(fault, event.fault)
        verdict.summary = verdict.fault.summary = (event.fault if was_unnamed else fault).summary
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
    verdict.warnings += work.checks.warnings
    session.not_checked += work.gaps
    session.next_steps += work.obstacles.next_steps
    verdict.not_checked = work.checks.not_checked if work.checks.checked else verdict.not_checked
    add_capsule(session, verdict, capsule)
    return verdict


def add_capsule(session: Session, verdict: Verdict, capsule: Capsule) -> None:
    session.plan.say("tracing its inputs upstream")
    verdict.evidence += [*trace_inputs(capsule), size_note(capsule)]
    verdict.not_checked += [f"what the capsule lacks: {each}" for each in capsule.missing]
    session.next_steps.insert(0, check_step(capsule))


def _replay_and_check(session: Session, capsule: Capsule, fault: Fault) -> Replay:
    replayer = replayer_of(capsule.kind)
    assert replayer is not None
    work = Replay(capsule, replayer, session.scratch)
    size = rounded_size(capsule.size)
    if not session.start(f"replaying {work.name} alone ({size}), and checking it for the line and thread"):
        return work
    if fault.cause in HANGS:
        work.run(None, 1, min(session.left(0.8), _HANG_SECONDS))
        return work
    with ThreadPoolExecutor() as pool:
        timeout = session.left(0.7)
        for job in [pool.submit(work.run, None, 1, timeout), pool.submit(work.check, None, timeout)]:
            job.result()
    return work


def _at_the_same_place(fault: Fault, other: Fault) -> bool:
    if fault.pc_offset is not None and other.pc_offset is not None:
        return fault.pc_offset == other.pc_offset
    return bool(fault.source and other.source and fault.source.line == other.source.line)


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

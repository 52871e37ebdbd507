"""The steps of `diagnose` that find the faulty launch, cut it out of its program and prove the cause."""

import shutil
import time

from firstfault.capsules.taken import recordings
from firstfault.model.cause import BAD_VALUES, HOST_FAILURES, IN_A_KERNEL, Action, Cause, Certainty
from firstfault.model.fault import Fault, Note
from firstfault.model.verdict import Verdict
from firstfault.runfolder.process_tree import Tree
from firstfault.workflows.diagnosis.locate.find_race import find_race
from firstfault.workflows.diagnosis.locate.session import Plan, Session, Watched
from firstfault.workflows.diagnosis.look import Look
from firstfault.workflows.diagnosis.trace_nan import can_trace, took_steps, trace_step

__all__ = ["Plan", "locate"]

_DONE_HERE = (Action.DIAGNOSE, Action.CAPTURE, Action.GUARD, Action.RACES)


def locate(command: list[str], plan: Plan) -> Look:
    session = Session(command, plan)
    try:
        seen = session.begin()
        used_device = bool(Tree(seen.run.path).device_users)
        trains = took_steps(seen.run)
        symptom = seen.verdict.fault.cause if seen.verdict.fault else None
        if used_device and (raced := find_race(session, seen)):
            return Look(verdict=raced, used_device=True, symptom=symptom, trains=trains)
        if can_trace(seen.verdict):
            left = plan.deadline - time.monotonic()
            traced = trace_step(seen.verdict, session.watch_as, budget=left, say=plan.say)
            return Look(verdict=traced, used_device=used_device, trains=True)
        if not any(recordings(seen.run.path)) or not (plan.survey or seen.verdict.fault):
            return Look(verdict=seen.verdict, used_device=used_device, trains=trains)
        verdict = _after_first_run(session, seen)
    finally:
        shutil.rmtree(session.scratch, ignore_errors=True)
    verdict.warnings = list({note.text: note for note in verdict.warnings}.values())
    verdict.not_checked = list(dict.fromkeys(session.not_checked + verdict.not_checked))
    kept = [step for step in verdict.next_steps if step.action not in _DONE_HERE]
    verdict.next_steps = list(dict.fromkeys(session.next_steps + kept))
    return Look(
        verdict=verdict,
        used_device=True,
        trains=trains,
        ruled_out=session.ruled_out,
        passed=session.passed,
        symptom=symptom,
    )


def _after_first_run(session: Session, seen: Watched) -> Verdict:
    from firstfault.workflows.diagnosis.locate.reproduce import reproduce
    from firstfault.workflows.diagnosis.locate.sample_launches import survey

    fault = seen.verdict.fault
    if fault and fault.cause not in IN_A_KERNEL | HOST_FAILURES | BAD_VALUES:
        return seen.verdict  # a refused launch or a missing driver: there is no launch to replay
    if fault and fault.certainty is Certainty.CONFIRMED:
        return seen.verdict  # the watched run has already proved its cause
    guarded = session.with_guards(seen)
    if guarded and _comes_first(guarded.verdict.fault, fault):
        guarded.verdict.exit_status = seen.verdict.exit_status
        later = seen.verdict.summary
        if fault and guarded.verdict.fault and fault.kernel and fault.kernel != guarded.verdict.fault.kernel:
            others = [note for note in guarded.verdict.consequences if note.text != later]
            guarded.verdict.consequences = [Note(f"perhaps: {later}", certainty=Certainty.INFERRED), *others]
        return reproduce(session, guarded)
    return reproduce(session, seen) if _is_in_a_kernel(fault) else survey(session, seen.verdict, guarded)


def _comes_first(guarded: Fault | None, plain: Fault | None) -> bool:
    """Return whether guards found a fault before the one that a plain run shows, or placed one that it could not."""
    if not guarded or not _is_in_a_kernel(guarded):
        return False
    if not plain or not plain.kernel or not _is_in_a_kernel(plain):
        return True
    ours, theirs = (fault.launch.number if fault.launch else None for fault in (guarded, plain))
    is_overrun = guarded.cause is Cause.ILLEGAL_ADDRESS and guarded.buffer is not None
    return is_overrun and (ours < theirs if ours and theirs else guarded.kernel not in (None, plain.kernel))


def _is_in_a_kernel(fault: Fault | None) -> bool:
    """A library that fails without saying why may have launched nothing at all."""
    if fault is None or fault.cause not in IN_A_KERNEL:
        return False
    return fault.cause is not Cause.UNKNOWN_DEVICE_ERROR or fault.kernel is not None

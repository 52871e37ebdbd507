"""Investigate a launch that fails in its program but not alone, by rerunning with launches serialised."""

from firstfault.capsules.request import Mode, Request
from firstfault.model.cause import Certainty
from firstfault.model.fault import Note, Step
from firstfault.model.wording import counted
from firstfault.runfolder.settings import Settings
from firstfault.workflows.diagnosis.locate.session import Session, Watched
from firstfault.workflows.replay.trials import Replay, is_alike

_PAIRS = 3


def look_outside(session: Session, seen: Watched, work: Replay, *, had_failed: bool) -> list[Note]:
    """`had_failed` says whether the launch failed in the run that it was captured from."""
    if hidden := [each for run in work.runs for each in run.not_checked if seen.run.settings.guard]:
        return [Note(f"alone, {work.name} shows no fault, but a replay cannot see {hidden[0]}", "replay")]
    if not had_failed:
        text = (
            f"{work.name} did not fail again, in its program or alone, so the capsule may hold other inputs than the "
            "fault had. Either the fault is rare, or its cause is outside the kernel and waiting for it hides that"
        )
        return [Note(text, "replay", Certainty.INFERRED), *try_serialised(session, seen, work.name)]
    text = (
        f"alone, on the inputs that it was given, {work.name} does not fail. So the cause is outside the kernel: "
        "a concurrent launch, a missing synchronisation, earlier state or the device"
    )
    session.ruled_out += [f"the launch alone passes a check of {what}" for what in work.checks.checked]
    session.passed += work.checks.checked
    return [Note(text, "replay", Certainty.INFERRED), *try_serialised(session, seen, work.name)]


def try_serialised(session: Session, seen: Watched, name: str) -> list[Note]:
    """Set runs in which no two launches overlap against as many ordinary ones."""
    if not session.start("running with every launch serialised", needs=2 * session.first_seconds):
        return []
    passed, usual = 0, [True]
    while passed < _PAIRS and (not passed or session.left() > 6 * session.first_seconds):
        failed = _fails(session, seen, Request(mode=Mode.SERIAL).variables())
        if failed:
            session.ruled_out.append("concurrent launches, as it also fails with every launch serialised")
            return [Note("it also fails with every launch serialised, so it needs no concurrent launch", "serialised")]
        if failed is None:
            return [Note("the run with every launch serialised did not finish in its time", "serialised")]
        passed += 1
        usual += [each for each in [_fails(session, seen, {})] if each is not None]
    counts = (
        f"it failed in 0 of {counted(passed, 'run')} with every launch serialised, "
        f"and in {sum(usual)} of {len(usual)} without"
    )
    if len(usual) < 2 or not all(usual):
        return [Note(f"{counts}, which is too few to decide", "serialised")]
    session.next_steps.append(Step(f"Make {name} wait for the stream or queue that produces its inputs."))
    return [Note(f"{counts}, which points to a missing synchronisation", "serialised", Certainty.INFERRED)]


def _fails(session: Session, seen: Watched, variables: dict[str, str]) -> bool | None:
    """None if the run did not get to its end."""
    settings = Settings(guard=seen.run.settings.guard, dump=False, variables=variables)
    run, verdict = session.watch(settings, session.patience(0.4))
    session.discard(run)
    if verdict.fault and seen.verdict.fault and is_alike(verdict.fault, seen.verdict.fault):
        return True
    return None if run.timed_out_after else False

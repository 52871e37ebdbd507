"""The steps of `diagnose` that locate and replay a launch. They run once, whatever the number of trials."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from firstfault.experiments.budget import Effort
from firstfault.experiments.findings.joining import Look
from firstfault.experiments.isolation.protection import Protection
from firstfault.experiments.record import Record
from firstfault.experiments.running.stdin import Stdin
from firstfault.experiments.trial import Plan
from firstfault.experiments.trial_command import TrialCommand, trial_command
from firstfault.model.cause import Outcome
from firstfault.model.errors import InputError
from firstfault.model.verdict import Verdict
from firstfault.workflows.diagnosis import locate
from firstfault.workflows.diagnosis.locate.reruns import Reruns


def closer_look(
    record: Record,
    plan: Plan,
    effort: Effort,
    deadline: float,
    say: Callable[[str], None],
    *,
    protection: Protection,
    stdin: Stdin,
    chances: int,
    again: bool,
) -> Look:
    """Saved with the trials, so that resuming does not repeat it. `deadline` is on the monotonic clock.

    Up to `chances` runs are watched, until one fails. `again` is for a plan whose launches have been surveyed.
    """
    looks = record.load("looks.json", list[Look]) or []
    if done := next((look for look in looks if (look.plan, look.again) == (plan, again) and look.finished), None):
        return done
    began = time.monotonic()
    folder = record.new_folder("look", len(looks) + 1)
    with (
        _inside(record.design.cwd),
        trial_command(record.design, plan, dict(os.environ), protection.scratch) as subject,
    ):
        reruns = Reruns(protection, stdin, folder)
        steps = locate.Plan(folder=folder, reruns=reruns, deadline=deadline, say=say, chances=chances, survey=not again)
        try:
            look = _locate(subject, steps, effort)
        except InputError:
            raise
        except Exception as error:  # the trials may have taken hours, and their verdict stands without this
            gap = f"the launch could not be located: {type(error).__name__}: {error}"
            return Look(verdict=Verdict(outcome=Outcome.INCONCLUSIVE, summary=gap, not_checked=[gap]), used_device=True)
    look.plan, look.again, look.finished = plan, again, time.monotonic() < deadline
    look.seconds = time.monotonic() - began
    record.save("looks.json", [*looks, look])
    return look


def _locate(subject: TrialCommand, plan: locate.Plan, effort: Effort) -> Look:
    plan.timeout, plan.variables = effort.timeout, subject.variables
    plan.devices, plan.capsule_limit = effort.devices or [], effort.capsule_limit or plan.capsule_limit
    verdict, used_device, ruled_out = locate.locate(subject.command, plan)
    return Look(verdict=verdict, used_device=used_device, ruled_out=ruled_out)


@contextmanager
def _inside(folder: str) -> Iterator[None]:
    before = Path.cwd()
    try:
        os.chdir(folder)
    except OSError as error:
        raise InputError(f"cannot enter {folder}, where the trials began: {error.strerror}") from error
    try:
        yield
    finally:
        os.chdir(before)
